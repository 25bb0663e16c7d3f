fuzz = executable(
  'fuzz',
  'ends.cpp',
  'main.cpp',
  'parsers.cpp',
  'streams.cpp',
  '../../lib/relay/buffer_budget.cpp',
  '../../lib/relay/pooled_reader.cpp',
  '../../lib/relay/table.cpp',
  dependencies: harness,
  override_options: one_unit,
  link_args: '-fsanitize=fuzzer',
)
test('fuzz corpora', find_program('run'), args: fuzz, suite: 'unit', timeout: 300)
