project(
  'perch',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'buildtype=debugoptimized', 'warning_level=2'],
)

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-Wshadow',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  '-Wvla',
  '-Wno-missing-field-initializers',
  language: 'c',
)
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

config = configuration_data()
config.set_quoted('PERCH_VERSION', meson.project_version())
libraries = [dependency('threads'), compiler.find_library('m')]

subdir('src')
# The workloads of `perch test` keep their names in a stripped program.
named = '-Wl,--export-dynamic-symbol=workload_*'
perch = executable('perch', 'src/cmd/main.c', dependencies: core, link_args: named, install: true)
if not get_option('fuzz')
  subdir('src/library')
  subdir('examples')
  subdir('tests/install')
endif
subdir('share')
subdir('tests')
