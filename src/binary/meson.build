sources += files(
  'cfi.c',
  'cfi_entry.c',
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
]
