name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      # The tests unpack Chromium and promtool from Debian's packages.
      image: python:3.11-bookworm
      # The tests kill workers, and something must reap the processes that those leave behind.
      options: --init
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests run earlier releases, which they take from the history.
          fetch-depth: 0
          persist-credentials: false
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Keep the servers and tools that the tests fetch
        uses: actions/cache@v4
        with:
          path: ~/.cache/deadhead
          key: tools-${{ hashFiles('deadhead/base/binaries.py', '.ci/chromium') }}
      - run: .ci/run
