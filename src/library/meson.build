# libperch takes from the core only what it calls. call.c stands in for base/os/process.c.
public_includes = include_directories('../../include')
libperch = shared_library(
  'perch',
  'call.c',
  'counters.c',
  'fields.c',
  'recording.c',
  include_directories: public_includes,
  # The static jansson is not built for shared libraries, so the shared one must come first.
  dependencies: [dependency('jansson', static: false, required: get_option('jansson')), core],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'perch.map',
    '-Wl,--gc-sections',
    '-Wl,-z,now', # so that no counted region has the dynamic linker's work in it
  ],
  link_depends: 'perch.map',
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
install_headers('../../include/perch.h')
# The folder that Debian has for all versions of Python 3. The package finds libperch from there.
install_data('python/perch/__init__.py', 'python/perch/py.typed',
  install_dir: 'lib/python3/dist-packages/perch')
import('pkgconfig').generate(
  name: 'perch',
  description: 'Reads perf.data recordings, and counts events around a region of code',
  libraries: ['-L${libdir}', '-lperch'],
  version: meson.project_version(),
)
