name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REPOSITORY: ghcr.io/${{ github.repository }}
jobs:
  dist:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update -qq && rustup update stable && make dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
  publish:
    needs: dist
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      # One after the other, as both hold the chart and the manifests.
      - uses: actions/download-artifact@v4
        with: {name: arm64, path: dist}
      - uses: actions/download-artifact@v4
        with: {name: amd64, path: dist}
      - run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          make publish TAG="$GITHUB_REF_NAME"
        env:
          GH_TOKEN: ${{ github.token }}
