sources += files(
  'call_tree.c',
  'filter.c',
  'histogram.c',
  'places.c',
  'profile.c',
  'quality.c',
  'visits.c',
)
