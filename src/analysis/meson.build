sources += files(
  'call_summary.c',
  'call_tree.c',
  'calls.c',
  'figures.c',
  'filter.c',
  'histogram.c',
  'places.c',
  'profile.c',
  'quality.c',
  'tally.c',
  'timeline.c',
  'visits.c',
)
