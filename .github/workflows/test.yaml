name: test
on:
  pull_request:
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # The last patch of the oldest Kubernetes that the guard supports, and the newest release.
        channel: [stable-1.30, stable]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      - run: |
          version=$(curl -fsSL "https://dl.k8s.io/release/$CHANNEL.txt")
          KUBERNETES=${version#v} .ci/run
        env:
          CHANNEL: ${{ matrix.channel }}
