# Every NAME.c here becomes the libFuzzer program fuzz-NAME. See scripts/fuzz.
listing = run_command('sh', '-c', 'cd "$0" && echo *.c', meson.current_source_dir(), check: true)
foreach source : listing.stdout().split()
  executable(
    'fuzz-' + source.split('.')[0],
    source,
    dependencies: core,
    link_args: '-fsanitize=fuzzer',
  )
endforeach
