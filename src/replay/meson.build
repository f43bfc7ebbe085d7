sources += files(
  'chains.c',
  'frames.c',
  'ledger.c',
  'mappings.c',
  'order.c',
  'replay.c',
  'sequence.c',
  'space.c',
  'stack.c',
  'tasks.c',
  'trace_text.c',
  'unwind.c',
)
