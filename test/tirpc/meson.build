probe_stubs = custom_target(input: 'probe.x', kwargs: rpcgen)
probe = declare_dependency(
  sources: probe_stubs[0],
  link_with: [
    static_library('probe', probe_stubs, kwargs: generated_code),
  ],
  include_directories: ['.', '..'],
  dependencies: [base, rpcrdma_tirpc, threads],
)
tirpc_tests = executable(
  'tirpc-tests',
  'probe_server.cpp',
  'tirpc_test.cpp',
  dependencies: [probe, support],
  override_options: test_options,
)
probe_server = tirpc_tests.extract_objects('probe_server.cpp')

test('libtirpc', tirpc_tests, timeout: 300)
