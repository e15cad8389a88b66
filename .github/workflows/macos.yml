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
      # A hosted runner's virtual GPU may lack what ggml needs to multiply experts.
      - id: metal
        run: bin/sluice doctor
        continue-on-error: ${{ runner.environment == 'github-hosted' }}
      - if: steps.metal.outcome == 'success'
        run: make test TESTS="./engine -run Device"
        env:
          SLUICE_TEST_DEVICE: Metal
