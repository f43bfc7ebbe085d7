# The tests build it against an installed copy. This one is for the linter.
executable(
  'library_user',
  'library_user.c',
  include_directories: public_includes,
  link_with: libperch,
  dependencies: dependency('threads'),
  build_by_default: false,
)
