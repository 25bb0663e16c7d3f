relay_environment = {
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTHONPATH': [meson.project_source_root() / 'test/interop', meson.project_source_root() / 'test/bench'],
  'RPCRDMA_TEST_BUILD': meson.project_build_root(),
  'RPCRDMA_TEST_SANITIZED': sanitized.to_string(),
}
preloaded = []
foreach name : ['altered_ntirpc', 'failing_allocations', 'failing_calls', 'socket_pair_bytes']
  preloaded += shared_module(name.replace('_', '-'), name + '.cpp', name_prefix: '')
endforeach
test(
  'what the threads of a relay share',
  executable(
    'relay-tests',
    'listener_allow_test.cpp',
    'shared_state_test.cpp',
    dependencies: [relay, support],
    override_options: test_options,
  ),
  suite: ['unit', 'threads'],
)
executable(
  'stock-libnfs',
  'stock_libnfs.cpp',
  dependencies: [base, libnfs],
  override_options: test_options,
)
# A sanitizer can start neither Ganesha nor a program whose operator new is replaced.
foreach name, each : {
  'gateway': {
    'modules': ['test_relay', 'test_gateway', 'test_resends', 'test_limits', 'test_names'],
    'depends': [gateway, rdma_rpcping],
    'suite': ['unit', 'threads'],
  },
  'gateway as a service': {
    'modules': 'test_service',
    'depends': [gateway, rdma_rpcping],
    'suite': ['unit', 'threads'],
  },
  'listeners': {'modules': 'test_listeners', 'depends': preloaded},
  'dlopen server': {'modules': 'test_dlopen_server'},
  'largest message through the gateway': {'modules': 'test_largest_message', 'depends': gateway},
  'Ganesha': {'modules': 'test_ganesha', 'depends': [gateway, ganesha_module, preloaded]},
  'libnfs and QEMU': {'modules': 'test_libnfs.WithGanesha'},
  'Ganesha under Valgrind': {'modules': 'test_valgrind', 'depends': [gateway, ganesha_module]},
  'failed allocations in the gateway and the module': {
    'modules': 'test_allocations',
    'depends': [gateway, ganesha_module, preloaded],
  },
}
  test(
    name,
    sandbox,
    args: [python.full_path(), '-m', 'unittest', '-v', each['modules']],
    depends: each.get('depends', []),
    suite: each.get('suite', []),
    env: relay_environment,
    workdir: meson.current_source_dir(),
    timeout: 600,
  )
endforeach
test(
  'Linux mounts Ganesha and the gateway',
  find_program('in-lab'),
  args: meson.project_build_root(),
  suite: 'lab',
  priority: 2,
  timeout: 1800,
)
