ntirpc_headers = [
  declare_dependency(include_directories: 'ntirpc-config'),
  ntirpc.partial_dependency(compile_args: true),
]
layouts = []
foreach name, flags : {'without_rdma': [], 'with_rdma': ['-DUSE_RPC_RDMA']}
  layouts += static_library(
    'layout_' + name,
    'layout.c',
    c_args: ['-D_GNU_SOURCE', '-DLAYOUT_NAME=ntirpc_layout_' + name, flags],
    include_directories: plugin_headers,
    dependencies: ntirpc_headers,
    gnu_symbol_visibility: 'hidden',
    build_by_default: false,
  )
endforeach

# It is not linked with libntirpc: it has to load beside any version, if only to say which it needs.
ganesha_module = shared_module(
  'ganesha',
  'call_decoder.cpp',
  'encoded_reply.cpp',
  'listen_address.cpp',
  'log.cpp',
  'module.cpp',
  'nfs_listener.cpp',
  'ntirpc.cpp',
  'socket_bypass.cpp',
  name_prefix: '',
  include_directories: plugin_headers,
  link_with: layouts,
  dependencies: [relay, ntirpc_headers],
  # One of its structures names a member like a type, which GCC takes only with this.
  cpp_args: cpp.get_id() == 'gcc' ? '-fpermissive' : [],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: one_unit,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'ganesha.map',
  link_depends: 'ganesha.map',
  install: true,
  install_dir: module_dir,
  install_rpath: '$ORIGIN/..',
)

# Not among systemd's own files, so that installing opens no port.
configure_file(
  input: 'nfs-ganesha-rdma.conf.in',
  output: '@BASENAME@',
  configuration: {'module': get_option('prefix') / module_dir / 'ganesha.so'},
  install_dir: get_option('datadir') / 'rpcrdma',
)
