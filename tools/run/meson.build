rpcrdma_run = executable(
  'rpcrdma-run',
  'main.cpp',
  cpp_args: [
    '-DBINARY_DIR="@0@"'.format(get_option('prefix') / get_option('bindir')),
    '-DMODULE_DIR="@0@"'.format(get_option('prefix') / module_dir),
  ],
  dependencies: base,
  install: true,
)
