sources += files(
  'command.c',
  'options.c',
  'progress.c',
  'usage.c',
)
