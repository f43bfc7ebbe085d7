# Built so that they keep compiling. Only their sources are installed.
foreach name : ['count', 'stacks']
  executable(name, name + '.c', include_directories: public_includes, link_with: libperch)
endforeach
executable('visitors', 'visitors.c')
