tirpc_library = shared_library(
  'rpcrdma-tirpc',
  'tirpc/api.cpp',
  'tirpc/attendant.cpp',
  'tirpc/client.cpp',
  'tirpc/client_call.cpp',
  'tirpc/decoder.cpp',
  'tirpc/encoder.cpp',
  'tirpc/errors.cpp',
  'tirpc/service.cpp',
  'tirpc/session.cpp',
  'tirpc/shared_loop.cpp',
  dependencies: [base, rpcrdma, tirpc],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'tirpc/tirpc.map',
  link_depends: 'tirpc/tirpc.map',
  version: '1.0.0',
  install: true,
)
rpcrdma_tirpc = declare_dependency(
  link_with: tirpc_library,
  include_directories: public_headers,
  dependencies: tirpc,
)
meson.override_dependency('rpcrdma-tirpc', rpcrdma_tirpc)
pkgconfig.generate(
  name: 'rpcrdma-tirpc',
  description: 'RPC-over-RDMA for programs that use libtirpc',
  requires: 'libtirpc',
  libraries: ['-L${libdir}', '-lrpcrdma-tirpc'],
)
