executable(
  'threads',
  'threads.cpp',
  link_with: probe_server,
  dependencies: [probe, messages],
  override_options: test_options,
)

executable(
  'linux-tests',
  'linux_server_test.cpp',
  link_with: nfs4_cases,
  dependencies: [base, rpcrdma_tirpc, support, threads],
  override_options: test_options,
)
executable(
  'adapter-tests',
  'adapter.cpp',
  'adapter_test.cpp',
  dependencies: [base, rpcrdma, support, ibverbs, rdmacm],
  export_dynamic: true,
  override_options: test_options,
)
shared_module(
  'profile-layer',
  'profile_layer.cpp',
  name_prefix: '',
  include_directories: '..',
  dependencies: [base, ibverbs, rdmacm],
  override_options: test_options,
)
executable(
  'dissect',
  'dissect.cpp',
  link_with: nfs4_cases,
  dependencies: [core, support, json],
  override_options: test_options,
)

test(
  'rdma_rpcping and examples',
  python,
  args: ['-B', '-m', 'unittest', '-v', 'test_rpcping', 'test_rpcping_memory'],
  depends: shared_module('failing-malloc', 'failing_malloc.cpp', name_prefix: ''),
  env: {'RPCRDMA_TEST_BUILD': meson.project_build_root()},
  workdir: meson.current_source_dir(),
  timeout: 300,
)
test(
  'first XIDs',
  sandbox,
  args: [python.full_path(), '-B', '-m', 'unittest', '-v', 'test_first_xid'],
  env: {'RPCRDMA_TEST_BUILD': meson.project_build_root()},
  workdir: meson.current_source_dir(),
  timeout: 300,
)
test(
  'Linux, devices and tshark',
  find_program('in-lab'),
  args: meson.project_build_root(),
  suite: 'lab',
  priority: 2,
  timeout: 1800,
)
