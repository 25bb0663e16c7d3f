executable(
  'peer',
  'bare.cpp',
  'main.cpp',
  'raw.cpp',
  'replay.cpp',
  'rpcgen.cpp',
  # The headers of libnfs and libtirpc clash.
  link_with: [probe_server, static_library('on-libnfs', 'libnfs.cpp', dependencies: [base, libnfs, messages])],
  dependencies: [probe, rpcrdma, messages, libnfs],
  override_options: one_unit,
)

foreach name, arguments : {
  'instructions, allocations and copies': ['-m', 'unittest', '-v', 'test_costs', 'test_rpcgen_costs'],
  'the benchmark runs': ['run', '--rounds', '1', '--seconds', '0.05', 'built-in'],
}
  test(
    name,
    python,
    args: ['-B', arguments],
    env: {'RPCRDMA_TEST_BUILD': meson.project_build_root()},
    workdir: meson.current_source_dir(),
    timeout: 600,
  )
endforeach
