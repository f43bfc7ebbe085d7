sources += files(
  'processes.c',
  'remote.c',
  'runtime.c',
  'python/python.c',
  'python/python_code.c',
  'python/python_scopes.c',
)
