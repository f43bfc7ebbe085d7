sources += files(
  'abilities.c',
  'address_filter.c',
  'aux_area.c',
  'aux_ring.c',
  'bpf.c',
  'calls.c',
  'capture.c',
  'control.c',
  'counters.c',
  'cpu_time.c',
  'drain.c',
  'hardware.c',
  'launch.c',
  'lookout.c',
  'machine.c',
  'moved_text.c',
  'probes.c',
  'proc.c',
  'pump.c',
  'queue.c',
  'rate.c',
  'refusal.c',
  'ring.c',
  'sampling.c',
  'synthesis.c',
  'target.c',
  'ticks.c',
  'tree.c',
  'waits.c',
  'watch.c',
  'witness.c',
)

# The names of the programs in bpf/.
bpf_programs = [
  'off_cpu',
  'calls',
]

libbpf = dependency('libbpf', version: '>=1.0', required: get_option('bpf'))
clang = find_program('clang', native: true, required: get_option('bpf'))
has_bpf = libbpf.found() and clang.found()
config.set10('HAVE_BPF', has_bpf)
versions += 'libbpf=' + (has_bpf ? libbpf.version() : '')
if has_bpf
  libraries += [compiler.find_library('bpf', static: get_option('bundle')), dependency('zlib')]
endif
foreach name : bpf_programs
  if has_bpf
    sources += custom_target(
      input: 'bpf' / name + '.bpf.c',
      output: name + '.inc',
      depfile: name + '.d',
      command: [
        find_program('../../scripts/compile-bpf'),
        clang,
        host_machine.cpu_family() == 'aarch64' ? 'arm64' : 'x86',
        '@INPUT@',
        '@OUTPUT@',
        '@DEPFILE@',
      ],
    )
  else
    configure_file(output: name + '.inc', configuration: {})
  endif
endforeach
