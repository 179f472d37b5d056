name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        target: [check, test, test-matrix, test-upgrade]
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    # The tests unpack Debian's packages, and make namespaces and cgroups.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --cgroupns=host --init
    env:
      # It saves gigabytes of the runner's disk.
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v6
        with:
          # The upgrade test builds the last release from history.
          fetch-depth: 0
          persist-credentials: false
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes --no-install-recommends python3-pip python3-venv
      - run: make ${{ matrix.target }}
      - name: Keep the clusters' logs
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.target }}
          path: |
            target/*/logs/*.log
            target/matrix/*/logs/*.log
          if-no-files-found: ignore

  image:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --tag gpuquota .
      - run: docker run --rm gpuquota gpuquota --version
