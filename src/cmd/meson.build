sources += files(
  'buildid_cache.c',
  'buildid_list.c',
  'command.c',
  'evlist.c',
  'help.c',
  'hits.c',
  'inject.c',
  'inspect.c',
  'options.c',
  'repair.c',
  'rewrite.c',
  'version.c',
)
