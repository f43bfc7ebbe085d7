# Built so that they keep compiling, and not installed.
foreach name : ['count', 'stacks']
  executable(name, name + '.c', include_directories: public_includes, link_with: libperch)
endforeach
