sources += files(
  'attr_text.c',
  'call_graph.c',
  'folded.c',
  'header_text.c',
  'labels.c',
  'record_text.c',
  'report.c',
  'script.c',
  'script_fields.c',
  'script_frame.c',
  'sort_keys.c',
)
