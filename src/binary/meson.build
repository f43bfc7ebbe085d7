sources += files(
  'cfi.c',
  'cfi_entry.c',
  'cfi_infer_aarch64.c',
  'cfi_infer_x86.c',
  'cfi_step.c',
  'demangle.c',
  'section.c',
  'source.c',
  'source_file.c',
)
libraries += [
  dependency('libelf'),
  dependency('libdw'),
  dependency('libdeflate'),
  dependency('libzstd'),
  compiler.find_library('iberty'),
  compiler.find_library('Zydis'),
]
