probe_stubs = custom_target(input: 'probe.x', kwargs: rpcgen)
probe = declare_dependency(
  sources: probe_stubs[0],
  link_with: [
    static_library('probe', probe_stubs, kwargs: generated_code),
  ],
  include_directories: ['.', '..'],
  dependencies: [base, rpcrdma_tirpc, threads],
)
probe_server = static_library(
  'probe-server',
  'probe_server.cpp',
  dependencies: probe,
  override_options: test_options,
)
tirpc_tests = executable(
  'tirpc-tests',
  'announce_test.cpp',
  'batched_callbacks_test.cpp',
  'batched_calls_test.cpp',
  'differential_test.cpp',
  'ended_connection_test.cpp',
  'exception_test.cpp',
  'idle_client_test.cpp',
  'kerberos_test.cpp',
  'late_reply_test.cpp',
  'long_reply_test.cpp',
  'threaded_server_test.cpp',
  'tirpc_test.cpp',
  'typed_test.cpp',
  link_with: probe_server,
  dependencies: [probe, rpcrdma, support],
  override_options: test_options,
)

test('libtirpc', tirpc_tests, suite: ['unit', 'threads'], timeout: 300)

# TSan can follow neither a thread that is cancelled in its sleep, nor an operator new of ours.
unwinding_tests = executable(
  'tirpc-unwinding-tests',
  'cancellation_test.cpp',
  'failed_allocation_test.cpp',
  link_with: probe_server,
  dependencies: [probe, support],
  override_options: test_options,
)
test('libtirpc, cancelled and out of memory', unwinding_tests, suite: 'unit', timeout: 300)

# Programs that link only libtirpc. rpcgen includes its header by the path of the .x file.
stock = {}
foreach output, flags : {
  'stock.h': ['-h'],
  'stock_client.c': ['-l'],
  'stock_dispatch.c': ['-m'],
  'stock_main.c': ['-s', 'udp', '-s', 'tcp'],
  'stock_daemon.c': ['-I', '-s', 'tcp'],
}
  stock += {
    output: custom_target(
      command: ['env', '-C', meson.current_source_dir(), 'rpcgen', flags, 'stock.x'],
      depend_files: 'stock.x',
      output: output,
      capture: true,
    ),
  }
endforeach
stock_procedures = static_library(
  'stock-procedures',
  'stock_procedures.cpp',
  stock['stock.h'],
  include_directories: ['..', public_headers],
  dependencies: tirpc,
  override_options: test_options,
)
stock_stubs = static_library(
  'stock-stubs',
  stock['stock.h'],
  stock['stock_client.c'],
  stock['stock_dispatch.c'],
  kwargs: generated_code,
)
under_preload = [preload, rpcrdma_run]
foreach name : ['habits', 'lifetime', 'listeners', 'tool']
  under_preload += executable(
    'stock-' + name,
    'stock_@0@.cpp'.format(name),
    stock['stock.h'],
    include_directories: '..',
    link_with: [stock_stubs, stock_procedures],
    dependencies: [base, tirpc, threads],
    override_options: test_options,
  )
endforeach
foreach name : ['main', 'daemon']
  under_preload += executable(
    'stock-' + name,
    stock['stock.h'],
    stock['stock_@0@.c'.format(name)],
    link_with: stock_procedures,
    c_args: '-Wno-pointer-sign',
    kwargs: generated_code,
  )
endforeach

shared_module('stock-constructor', 'stock_constructor.cpp', name_prefix: '', dependencies: tirpc)

# An instrumented preload.so can be loaded only into programs of the same build.
with_sanitizers = {'suite': ['unit', 'threads'], 'depends': under_preload + [gateway, tirpc_tests]}
foreach name, how : {
  'preload and rpcbind': [
    ['test_run.Clients', 'test_run.Servers', 'test_run.Rpcbind'],
    with_sanitizers,
  ],
  'who gets in under the preload': ['test_admission', with_sanitizers],
  'traffic class': ['test_traffic_class', with_sanitizers],
  'exit and fork under the preload': ['test_lifetime', with_sanitizers],
  'rpcrdma-run with system programs': [['test_run.Launcher', 'test_run.Debian'], {}],
  'what real programs do': ['test_habits', {}],
  'Kerberos': ['test_kerberos', {}],
}
  test(
    name,
    sandbox,
    args: [python.full_path(), '-B', '-m', 'unittest', '-v', how[0]],
    env: {
      'PYTHONPATH': meson.current_source_dir() / '../interop',
      'RPCRDMA_TEST_BUILD': meson.project_build_root(),
    },
    workdir: meson.current_source_dir(),
    timeout: 600,
    kwargs: how[1],
  )
endforeach
