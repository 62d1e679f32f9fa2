name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    container:
      image: debian:bookworm # .ci/run installs Debian 12's packages
      # The sanitisers need `setarch --addr-no-randomize`, which Docker's seccomp profile refuses.
      options: --init --shm-size=1g --security-opt seccomp=unconfined
    timeout-minutes: 90
    steps:
      - run: >-
          apt-get update &&
          apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make python3 python3-venv
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  arm64: # real hardware, where .ci/arm64 only emulates
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    env:
      PIP_CONSTRAINT: ${{ github.workspace }}/constraints.txt
    steps:
      - uses: actions/checkout@v4
      - run: make test
      - run: .ci/installed
      - run: make bench && cat build/bench.md >> "$GITHUB_STEP_SUMMARY"

  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Build the image and the wheel
        run: |
          docker build --tag convlet .
          docker build --target wheel --output dist .
      - name: Classify with the image, offline and read-only
        run: |
          docker run --detach --name convlet --read-only --network none convlet
          timeout 120 sh -c 'until docker exec convlet python /opt/convlet/healthcheck.py; do sleep 2; done'
          docker exec -i convlet python -c '
          import json, sys, urllib.request
          answer = json.load(urllib.request.urlopen("http://127.0.0.1:8000/classify", sys.stdin.buffer.read()))
          assert answer["predictions"][0]["label"] == "zebra", answer' < zebra.jpg
          docker stop convlet
      - run: docker save convlet | gzip > dist/convlet-${{ matrix.arch }}.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: convlet-${{ matrix.arch }}
          path: dist
