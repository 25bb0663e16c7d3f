stat_subject = executable(
  'stat-subject',
  'subject.cpp',
  dependencies: [base, rpcrdma, messages],
  override_options: test_options,
)
stat_tests = ['test_alerts', 'test_figures', 'test_processes.Lives', 'test_processes.Damage']
# A sanitizer can run under neither Valgrind nor Ganesha. test_processes.Users runs in the lab.
if not sanitized
  stat_tests += ['test_processes.Costs', 'test_processes.Daemons']
endif
test(
  'rpcrdma-stat',
  sandbox,
  args: [python.full_path(), '-m', 'unittest', '-v', stat_tests],
  depends: [stat_subject, rpcrdma_stat, rdma_rpcping, gateway, rpcrdma_run],
  suite: 'unit',
  env: relay_environment + {
    'PYTHONPATH': [meson.project_source_root() / 'test/interop', meson.project_source_root() / 'test/relay'],
  },
  workdir: meson.current_source_dir(),
  timeout: 600,
)
