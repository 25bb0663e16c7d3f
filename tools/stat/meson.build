rpcrdma_stat = executable(
  'rpcrdma-stat',
  'figures_file.cpp',
  'hints.cpp',
  'json_output.cpp',
  'main.cpp',
  'names.cpp',
  'process.cpp',
  'procfs.cpp',
  'prometheus_output.cpp',
  'text_output.cpp',
  cpp_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [base, cli11, json],
  override_options: one_unit,
  install: true,
)
install_data(
  'completion.bash',
  rename: 'rpcrdma-stat',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)
