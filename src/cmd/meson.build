sources += files(
  'command.c',
  'help.c',
  'inspect.c',
  'options.c',
  'version.c',
)
