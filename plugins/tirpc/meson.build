# preload.so holds all of this too.
tirpc_objects = static_library(
  'rpcrdma-tirpc-objects',
  'announcement.cpp',
  'api.cpp',
  'awaited_at_exit.cpp',
  'background_poller.cpp',
  'bounded_results.cpp',
  'child_replies.cpp',
  'client.cpp',
  'client_call.cpp',
  'client_one_way.cpp',
  'connection_xprt.cpp',
  'decoder.cpp',
  'encoder.cpp',
  'errors.cpp',
  'fork.cpp',
  'listener.cpp',
  'listener_xprt.cpp',
  'listener_xprt_late.cpp',
  'listener_xprt_serve.cpp',
  'log_sink.cpp',
  'long_replies.cpp',
  'one_way_calls.cpp',
  'request_queue.cpp',
  'rpcbind.cpp',
  'scalar_results.cpp',
  'shared_handle.cpp',
  'shared_loop.cpp',
  'socket_names.cpp',
  'xprt.cpp',
  include_directories: plugin_headers,
  dependencies: [base, rpcrdma, tirpc],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: one_unit,
)
tirpc_library = shared_library(
  'rpcrdma-tirpc',
  link_whole: tirpc_objects,
  dependencies: [base, rpcrdma, tirpc],
  # dlclose() must not unmap it: threads keep destructors that point into it.
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'tirpc.map'],
  link_depends: 'tirpc.map',
  version: '1.0.0',
  install: true,
  install_rpath: library_rpath,
)
rpcrdma_tirpc = declare_dependency(
  link_with: [tirpc_library, rpcrdma_library],
  include_directories: public_headers,
  dependencies: tirpc,
)
meson.override_dependency('rpcrdma-tirpc', rpcrdma_tirpc)
pkgconfig.generate(
  name: 'rpcrdma-tirpc',
  description: 'RPC-over-RDMA for programs that use libtirpc',
  requires: ['rpcrdma', 'libtirpc'],
  libraries: ['-L${libdir}', '-lrpcrdma-tirpc'],
)
