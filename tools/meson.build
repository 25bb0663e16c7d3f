rdma_rpcping = executable(
  'rdma_rpcping',
  'rpcping/listener.cpp',
  'rpcping/main.cpp',
  'rpcping/pinger.cpp',
  'rpcping/program.cpp',
  'rpcping/report.cpp',
  dependencies: [
    base,
    rpcrdma,
    dependency('CLI11', include_type: 'system'),
    json,
  ],
  install: true,
)
