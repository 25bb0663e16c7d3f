gateway = executable(
  'rpcrdma-gateway',
  'allow_file.cpp',
  'host_name.cpp',
  'main.cpp',
  'proxy_header.cpp',
  'rdma_server.cpp',
  'source_ports.cpp',
  'tcp.cpp',
  'tcp_front.cpp',
  'upstream.cpp',
  dependencies: [relay, cli11, systemd],
  cpp_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  override_options: one_unit,
  install: true,
  install_rpath: program_rpath,
)

configure_file(
  input: 'rpcrdma-gateway.service.in',
  output: '@BASENAME@',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system',
)
