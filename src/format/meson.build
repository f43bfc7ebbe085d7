sources += files(
  'damage.c',
  'feed.c',
  'framer.c',
  'header.c',
  'layout.c',
  'parking.c',
  'reader.c',
  'record.c',
  'sample.c',
  'stream.c',
)
