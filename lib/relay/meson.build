relay = declare_dependency(
  link_with: static_library(
    'rpcrdma-relay',
    'crew.cpp',
    'rdma_front.cpp',
    'record_reader.cpp',
    'record_writer.cpp',
    'relay.cpp',
    'worker.cpp',
    dependencies: [base, threads],
    override_options: one_unit,
    gnu_symbol_visibility: 'inlineshidden',
    build_by_default: false,
  ),
  dependencies: [base, rpcrdma],
)
