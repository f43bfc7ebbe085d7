sources += files(
  'buildid_cache.c',
  'command.c',
  'help.c',
  'inspect.c',
  'options.c',
  'version.c',
)
