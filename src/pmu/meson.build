sources += files(
  'cpu_set.c',
  'tracefs.c',
)
