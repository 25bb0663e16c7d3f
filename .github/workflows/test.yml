name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: debian:12
      # For the tests' namespaces and the lab's KVM.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: tools/dev test
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: build/**/meson-logs/testlog.txt
