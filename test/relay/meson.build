relay_environment = {
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTHONPATH': meson.project_source_root() / 'test/interop',
  'RPCRDMA_TEST_BUILD': meson.project_build_root(),
  'RPCRDMA_TEST_SANITIZED': sanitized.to_string(),
}
# A sanitizer can start no Ganesha.
foreach name, each : {
  'gateway': {
    'modules': ['test_relay', 'test_gateway', 'test_resends', 'test_limits'],
    'depends': gateway,
    'suite': ['unit', 'threads'],
  },
  'dlopen server': {'modules': 'test_dlopen_server'},
  'Ganesha': {'modules': 'test_ganesha', 'depends': [gateway, ganesha_module]},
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
