stubs = {}
foreach name, file : {'fetch': 'fetch/fetch.x', 'nfs3': 'nfs3cp/nfs3.x'}
  generated = custom_target(input: file, kwargs: rpcgen)
  stubs += {
    name: declare_dependency(
      sources: generated[0],
      link_with: static_library(name, generated, kwargs: generated_code),
      dependencies: rpcrdma_tirpc,
    ),
  }
endforeach

nfs3cp = executable('nfs3cp', 'nfs3cp/nfs3cp.c', dependencies: stubs['nfs3'])
fetch = executable('fetch', 'fetch/client.c', dependencies: stubs['fetch'])
fetch_server = executable('fetch-server', 'fetch/server.c', dependencies: stubs['fetch'])
dlopen_server = executable(
  'dlopen-server',
  'dlopen/server.c',
  include_directories: public_headers,
  dependencies: [threads],
)
if built['asio']
  nfs3cat = executable('nfs3cat', 'nfs3cat.cpp', dependencies: [stubs['nfs3'], rpcrdma])
  coroutines = executable('coroutines', 'coroutines.cpp', dependencies: rpcrdma)
endif
