name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # by release.yml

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
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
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
      - uses: actions/checkout@v7
      - run: make test
      - run: make bench && cat build/bench.md >> "$GITHUB_STEP_SUMMARY"

  wheels:
    runs-on: ubuntu-24.04
    container: debian:bookworm # its GCC is the one that the kernels are measured with
    timeout-minutes: 30
    steps:
      - run: >-
          apt-get update &&
          apt-get install -y --no-install-recommends ca-certificates gcc gcc-aarch64-linux-gnu git
          libc6-dev libc6-dev-arm64-cross make python3 python3-venv
      - uses: actions/checkout@v7
      - run: PIP_CONSTRAINT=$PWD/constraints.txt make wheels
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  install: # on the oldest systems that the wheels are for, with no compiler
    needs: wheels
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        system: ["debian:bookworm", "ubuntu:22.04"]
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.system }}
    timeout-minutes: 15
    env:
      DEBIAN_FRONTEND: noninteractive
      PYTHON: python3.11
    steps:
      - run: >-
          apt-get update &&
          apt-get install -y --no-install-recommends ca-certificates curl python3 python3.11-venv
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - run: .ci/installed dist/*"$(uname -m)".whl

  image:
    needs: wheels
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      # The HEIC decoder holds GPL code. docs/deploy.md says what publishing that asks of you.
      HEIC: ${{ vars.HEIC || 'no' }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - run: >-
          docker build --build-context wheel=dist --build-arg "HEIC=$HEIC"
          --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          --label "org.opencontainers.image.revision=$GITHUB_SHA"
          --tag convlet:${{ matrix.arch }} .
      - run: .ci/image convlet:${{ matrix.arch }}
      - run: .ci/image convlet:${{ matrix.arch }} --memory 512m --cpus 1.5
      - run: docker save --output image-${{ matrix.arch }}.tar convlet:${{ matrix.arch }}
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.arch }}
          path: image-${{ matrix.arch }}.tar
          retention-days: 3
      - name: The README's build, which compiles its own wheel
        run: docker build --tag convlet . && .ci/image convlet
