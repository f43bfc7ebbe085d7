sources += files(
  'control.c',
  'counters.c',
  'launch.c',
  'proc.c',
  'refusal.c',
  'target.c',
  'watch.c',
)
