sources += files(
  'command.c',
  'help.c',
  'options.c',
  'version.c',
)
