sources += files(
  'processes.c',
  'remote.c',
  'runtime.c',
  'hotspot/code_cache.c',
  'hotspot/frames_x86.c',
  'hotspot/hotspot.c',
  'hotspot/methods.c',
  'hotspot/scopes.c',
  'hotspot/structs.c',
  'python/python.c',
  'python/python_code.c',
  'python/python_scopes.c',
)
