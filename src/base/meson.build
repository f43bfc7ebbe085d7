sources += files(
  'arch.c',
  'arena.c',
  'buffer.c',
  'error.c',
  'fault.c',
  'file.c',
  'folder.c',
  'hash.c',
  'memory.c',
  'pool.c',
  'text.c',
  'warnings.c',
)
