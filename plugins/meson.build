plugin_headers = include_directories('.')
module_dir = get_option('libdir') / 'rpcrdma'

subdir('tirpc')
subdir('preload')
subdir('ganesha')
