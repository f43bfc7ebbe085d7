sources += files(
  'command.c',
  'config.c',
  'options.c',
  'presets.c',
  'progress.c',
  'usage.c',
  'viewer.c',
)
