sources += files(
  'cache.c',
  'cfi.c',
  'cfi_entry.c',
  'cfi_infer_aarch64.c',
  'cfi_infer_x86.c',
  'cfi_step.c',
  'code.c',
  'debuginfod.c',
  'demangle.c',
  'disassembler.c',
  'identify.c',
  'image.c',
  'image_symbols.c',
  'instruction.c',
  'jit.c',
  'jitdump.c',
  'kernel.c',
  'live.c',
  'locate.c',
  'module.c',
  'modules.c',
  'names_read.c',
  'names_simpleperf.c',
  'names_write.c',
  'perf_map.c',
  'plt.c',
  'probe_markers.c',
  'probe_sites.c',
  'probe_values.c',
  'section.c',
  'source.c',
  'source_file.c',
  'symbols.c',
)
libraries += [
  dependency('libelf'),
  dependency('libdw'),
  dependency('libdeflate'),
  dependency('liblzma'),
  dependency('libzstd'),
  compiler.find_library('iberty'),
  compiler.find_library('Zydis'),
]

# Loaded on demand, so only its header is needed here.
has_capstone = compiler.has_header('capstone/capstone.h', required: get_option('capstone'))
config.set10('HAVE_CAPSTONE', has_capstone)
versions += 'capstone=' + (has_capstone ? 'on-demand' : '')
