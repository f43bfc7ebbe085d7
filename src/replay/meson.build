sources += files(
  'account.c',
  'builds.c',
  'chains.c',
  'frames.c',
  'generated.c',
  'history.c',
  'intel_bts.c',
  'itrace.c',
  'itrace_lane.c',
  'itrace_options.c',
  'itrace_pt.c',
  'itrace_survey.c',
  'itrace_walk.c',
  'ledger.c',
  'mappings.c',
  'order.c',
  'recorded.c',
  'replay.c',
  'root.c',
  'rule.c',
  'scout.c',
  'sequence.c',
  'space.c',
  'stack.c',
  'tasks.c',
  'trace_text.c',
  'unwind.c',
  'unwind_fp.c',
  'unwind_go.c',
  'unwind_sve.c',
  'worker.c',
)

# Loaded on demand, so only its header is needed here.
has_libipt = compiler.has_header('intel-pt.h', required: get_option('libipt'))
config.set10('HAVE_LIBIPT', has_libipt)
versions += 'libipt=' + (has_libipt ? 'on-demand' : '')
