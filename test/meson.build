test_options = ['optimization=1', 'debug=false']
catch = dependency('catch2', include_type: 'system')
support = declare_dependency(
  link_with: static_library(
    'support',
    'support/main.cpp',
    'support/messages.cpp',
    dependencies: [base, catch],
    override_options: test_options,
  ),
  include_directories: '.',
  dependencies: catch,
)

core_tests = executable(
  'core-tests',
  'base/options_test.cpp',
  'binding/nfs3_test.cpp',
  'binding/nfs4_cases.cpp',
  'binding/nfs4_test.cpp',
  'fabric/iwarp_test.cpp',
  'protocol/backchannel_test.cpp',
  'protocol/echo_test.cpp',
  'protocol/limits_test.cpp',
  'protocol/nfs4_chunks_test.cpp',
  'protocol/requester_test.cpp',
  'protocol/responder_test.cpp',
  'sim/network.cpp',
  'sim/strictness_test.cpp',
  'support/raw_peer.cpp',
  'support/stack.cpp',
  'support/wiring.cpp',
  'wire/wire_test.cpp',
  dependencies: [core, support],
  override_options: test_options,
)
