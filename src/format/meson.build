sources += files(
  'header.c',
  'record.c',
  'sample.c',
)
