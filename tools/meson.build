if built['tools'] and built['asio']
  rdma_rpcping = executable(
    'rdma_rpcping',
    '../lib/fabric/verbs/fork_lock.cpp',
    '../lib/fabric/verbs/survey.cpp',
    '../lib/fabric/verbs/trials.cpp',
    'rpcping/diagnosis.cpp',
    'rpcping/listener.cpp',
    'rpcping/main.cpp',
    'rpcping/output.cpp',
    'rpcping/pinger.cpp',
    'rpcping/program.cpp',
    'rpcping/report.cpp',
    'rpcping/sweep.cpp',
    'rpcping/target.cpp',
    'rpcping/tcp.cpp',
    cpp_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
    dependencies: [base, rpcrdma, cli11, ibverbs, json, rdmacm],
    override_options: one_unit,
    install: true,
    install_rpath: program_rpath,
  )
  install_data(
    'rpcping/completion.bash',
    rename: 'rdma_rpcping',
    install_dir: get_option('datadir') / 'bash-completion/completions',
  )
endif
if built['tools']
  subdir('gateway')
  subdir('stat')
endif
if built['tirpc']
  subdir('run')
endif
