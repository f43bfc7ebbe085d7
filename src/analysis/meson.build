sources += files(
  'call_tree.c',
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
