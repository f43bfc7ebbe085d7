# Each layer adds its files to `sources`, and what it links to `libraries`.
sources = []
versions = []
subdir('base')
subdir('format')
subdir('pmu')
subdir('binary')
subdir('runtime')
subdir('capture')
subdir('replay')
subdir('analysis')
subdir('record')
subdir('fleet')
subdir('input')
subdir('view')
subdir('cli')
subdir('cmd')

# For `perch version --build-options`: NAME=VERSION, or NAME= for an optional one that is absent.
foreach library : libraries
  if library.type_name() in ['pkgconfig', 'not-found']
    entry = library.name() + '=' + (library.found() ? library.version() : '')
    versions += entry in versions ? [] : entry
  endif
endforeach
config.set_quoted('PERCH_LIBRARIES', ' '.join(versions))

configure_file(output: 'config.h', configuration: config)
includes = include_directories('.')
core_library = static_library(
  'core',
  sources,
  c_args: '-ffunction-sections', # so that libperch can leave out what it never calls
  include_directories: includes,
  dependencies: libraries,
)
core = declare_dependency(link_with: core_library, include_directories: includes, dependencies: libraries)
