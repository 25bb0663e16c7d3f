# CMake searches share/ on every system, but lib64/ only on some.
folder = get_option('datadir') / 'cmake/rpcrdma'

foreach name : ['rpcrdma-config.cmake', 'rpcrdma-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'includedir': get_option('includedir'),
      'libdir': get_option('libdir'),
      'to_prefix': folder.startswith('/') ? get_option('prefix') : '../..' / up_from['datadir'],
      'version': meson.project_version(),
    },
    install_dir: folder,
  )
endforeach
