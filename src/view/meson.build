sources += files(
  'attr_text.c',
  'header_text.c',
  'record_text.c',
)
