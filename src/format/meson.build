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
sources += files(
  'event_names.c',
  'features.c',
  'swap.c',
  'tracing_data.c',
  'writer.c',
)
