pipe_client = executable(
  'pipe-client',
  'pipe_client.cpp',
  dependencies: rpcrdma,
  override_options: test_options,
)
test('soak', find_program('run'), args: meson.project_build_root(), timeout: 330)
