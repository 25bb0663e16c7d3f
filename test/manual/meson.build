test(
  'what the manual cites',
  python,
  args: ['-B', '-m', 'unittest', 'manual_test'],
  workdir: meson.current_source_dir() / '..',
)
