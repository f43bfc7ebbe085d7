criterion = dependency('criterion', required: get_option('tests'))
if criterion.found()
  subdir('unit')
endif
if get_option('fuzz')
  subdir('fuzz')
endif
