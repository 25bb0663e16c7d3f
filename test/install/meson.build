for_install = {
  'env': {
    'PYTHONDONTWRITEBYTECODE': '1',
    'PYTHONPATH': [meson.project_source_root() / 'test/interop', meson.project_source_root() / 'test/abi'],
    'RPCRDMA_TEST_BUILD': meson.project_build_root(),
  },
  'workdir': meson.current_source_dir(),
  'timeout': 1800,
}
unittest = ['-m', 'unittest', '-v']
test('the binary interface', python, args: unittest + 'test_abi', kwargs: for_install)
test('code and links in the manual', python, args: unittest + 'test_excerpts', kwargs: for_install)
# These start first, as they take longest.
foreach name, cases : {
  'packages and a prefix': 'test_install.Installed',
  'a subproject': 'test_install.Subproject',
  'CMake, RPM and other systems': 'test_systems',
}
  test(name, python, args: unittest + cases, suite: 'install', priority: 1, kwargs: for_install)
endforeach
