# Instrumented code takes far longer to optimize than these tests take to run.
sanitized = get_option('b_sanitize') != 'none'
test_options = ['optimization=' + (sanitized ? '0' : '1'), 'debug=false'] + one_unit
python = find_program('python3')
sandbox = find_program('../tools/sandbox')
catch = dependency('catch2', method: 'pkg-config', include_type: 'system')
libnfs = dependency('libnfs', include_type: 'system')
messages = declare_dependency(
  link_with: static_library(
    'messages',
    'support/messages.cpp',
    dependencies: base,
    override_options: ['debug=false'],
  ),
  include_directories: '.',
)
support = declare_dependency(
  link_with: static_library(
    'support',
    'support/main.cpp',
    dependencies: catch,
    override_options: ['optimization=0', 'debug=false'],
  ),
  # GCC 12 takes the move of a Boost small_vector for an overread.
  compile_args: cpp.get_supported_arguments('-Wno-stringop-overread'),
  dependencies: [catch, messages],
)

# Both ends of the protocol, and fabrics to join them by.
harness = declare_dependency(
  link_with: static_library(
    'harness',
    'sim/network.cpp',
    'sim/site.cpp',
    'support/raw_peer.cpp',
    'support/stack.cpp',
    'support/wiring.cpp',
    dependencies: [core, messages],
    override_options: ['debug=false'] + one_unit,
  ),
  dependencies: [core, messages],
)

simulate = executable(
  'simulate',
  'sim/end.cpp',
  'sim/heap_pages.cpp',
  'sim/main.cpp',
  'sim/simulation.cpp',
  dependencies: harness,
  link_args: '-Wl,--wrap=mmap64,--wrap=munmap',
  override_options: ['debug=false'] + one_unit,
)
test('simulation', simulate, args: sanitized ? '1000' : '4000', suite: 'unit', timeout: 300)
test(
  'breaks for the simulation',
  find_program('sim/mutations'),
  args: meson.project_build_root(),
  priority: 1,
  timeout: 900,
)

if '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
  subdir('fuzz')
endif

nfs4_cases = static_library(
  'nfs4-cases',
  'binding/nfs4_cases.cpp',
  dependencies: [base, messages],
  override_options: test_options,
)
core_tests = executable(
  'core-tests',
  'base/options_test.cpp',
  'binding/nfs3_test.cpp',
  'binding/nfs4_test.cpp',
  'fabric/iwarp_test.cpp',
  'protocol/any_size_test.cpp',
  'protocol/backchannel_test.cpp',
  'protocol/echo_test.cpp',
  'protocol/hostile_test.cpp',
  'protocol/limits_test.cpp',
  'protocol/nfs4_chunks_test.cpp',
  'protocol/no_reply_test.cpp',
  'protocol/reduction_test.cpp',
  'protocol/registration_test.cpp',
  'protocol/requester_test.cpp',
  'protocol/responder_test.cpp',
  'protocol/shared_memory_test.cpp',
  'protocol/stale_bytes_test.cpp',
  'loop/spinner_test.cpp',
  'memory/page_size_test.cpp',
  'sim/strictness_test.cpp',
  'wire/wire_test.cpp',
  link_with: nfs4_cases,
  dependencies: [harness, support, cpp.find_library('rapidcheck')],
  override_options: test_options,
)
load = executable(
  'load',
  'load/echo_server.cpp',
  'load/load.cpp',
  dependencies: [base, rpcrdma, messages],
  override_options: test_options,
)
api_tests = executable(
  'api-tests',
  'api/asio_handshake_test.cpp',
  'api/asio_lifetime_test.cpp',
  'api/asio_test.cpp',
  'api/fork_test.cpp',
  'api/given_up_test.cpp',
  'api/limits_test.cpp',
  'api/paths_test.cpp',
  'api/recovery_test.cpp',
  'api/transport_test.cpp',
  dependencies: [base, rpcrdma, support],
  override_options: test_options,
)
asio_allocation_tests = executable(
  'asio-allocation-tests',
  'api/asio_allocation_test.cpp',
  dependencies: [base, rpcrdma, support],
  link_args: '-Wl,--wrap=aligned_alloc,--wrap=posix_memalign',
  override_options: test_options,
)
asio_at_exit = executable(
  'asio-at-exit',
  'api/asio_at_exit.cpp',
  dependencies: rpcrdma,
  override_options: test_options,
)

subdir('tirpc')
subdir('relay')
subdir('soak')
subdir('bench')
subdir('install')
subdir('interop')
subdir('stat')
subdir('manual')

test('core on sim', core_tests, suite: 'unit', timeout: 300)
foreach fabric : ['sim-plain', 'iwarp']
  test(
    'protocol on ' + fabric,
    core_tests,
    args: '[fabric],[own]',
    env: {'RPCRDMA_TEST_FABRIC': fabric},
    suite: 'unit',
    timeout: 300,
  )
endforeach
test('table and Asio', api_tests, depends: load, suite: ['unit', 'threads'], timeout: 300)
test('fork', api_tests, args: '[fork]', timeout: 300)
test('Asio without memory', asio_allocation_tests, suite: 'unit', timeout: 300)
test('Asio at exit', asio_at_exit, suite: 'unit')
test('load', load, args: ['1000', '10s'], timeout: 600)
