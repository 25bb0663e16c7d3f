options_page = custom_target(
  output: 'rpcrdma.7.scd',
  input: ['rpcrdma.7.scd.in', '../options.md'],
  command: [find_program('awk'), '-f', files('options.awk'), '@INPUT1@', '@INPUT0@'],
  capture: true,
)
pages = {'rpcrdma.7': options_page}
if built['tools']
  pages += {'rpcrdma-gateway.1': 'rpcrdma-gateway.1.scd', 'rpcrdma-stat.1': 'rpcrdma-stat.1.scd'}
endif
if built['tools'] and built['asio']
  pages += {'rdma_rpcping.1': 'rdma_rpcping.1.scd'}
endif
if built['tirpc']
  pages += {'rpcrdma-run.1': 'rpcrdma-run.1.scd', 'rpcrdma_clnt_create.3': 'rpcrdma_clnt_create.3.scd'}
  install_symlink(
    'rpcrdma_svc_create.3',
    pointing_to: 'rpcrdma_clnt_create.3',
    install_dir: get_option('mandir') / 'man3',
  )
endif

foreach name, source : pages
  custom_target(
    output: name,
    input: source,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / ('man' + name.split('.')[-1]),
  )
endforeach
