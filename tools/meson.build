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
    cli11,
    json,
  ],
  install: true,
)

subdir('gateway')
subdir('run')
