plugin_headers = include_directories('.')
module_dir = get_option('libdir') / 'rpcrdma'

if built['tirpc']
  subdir('tirpc')
  subdir('preload')
endif
if built['ganesha']
  subdir('ganesha')
endif
