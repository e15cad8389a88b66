name: macOS

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make build test
      - run: bin/sluice doctor --device cpu
      - run: bin/sluice doctor
      - run: make test TESTS="./engine -run Device"
        env:
          SLUICE_TEST_DEVICE: Metal
