relay_environment = {
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTHONPATH': meson.project_source_root() / 'test/interop',
  'RPCRDMA_TEST_BUILD': meson.project_build_root(),
}
foreach name, modules : {
  'gateway and dlopen server': ['test_relay', 'test_gateway', 'test_dlopen_server'],
  'Ganesha': ['test_ganesha'],
}
  test(
    name,
    sandbox,
    args: [python.full_path(), '-m', 'unittest', '-v', modules],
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
