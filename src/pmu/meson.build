sources += files(
  'capabilities.c',
  'catalog.c',
  'cpu_id.c',
  'cpu_set.c',
  'event_groups.c',
  'event_list.c',
  'event_resolve.c',
  'event_terms.c',
  'expression.c',
  'generic.c',
  'metric_formula.c',
  'metrics.c',
  'pmu.c',
  'table_file.c',
  'tables.c',
  'topology.c',
  'trace_pmu.c',
  'tracefs.c',
  'vendor.c',
)

jansson = dependency('jansson', static: get_option('bundle'), required: get_option('jansson'))
libraries += jansson
config.set10('HAVE_JANSSON', jansson.found())

# Loaded on demand, so only its header is needed here.
has_libpfm = compiler.has_header('perfmon/pfmlib_perf_event.h', required: get_option('libpfm'))
config.set10('HAVE_LIBPFM', has_libpfm)
versions += 'libpfm4=' + (has_libpfm ? 'on-demand' : '')

config.set_quoted('PERCH_DATA_FOLDER', get_option('prefix') / get_option('datadir') / 'perch')

# The shipped tables are built in, so that a copy of the program has them too.
built_in = configuration_data()
foreach table : ['imx8mm', 'topdown']
  contents = import('fs').read(meson.project_source_root() / 'data' / table + '.json')
  built_in.set_quoted('TABLE_' + table.to_upper(), contents.replace('\\', '\\\\').replace('\n', '\\n'))
endforeach
configure_file(output: 'built_in.h', configuration: built_in)
