name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.13", command: .ci/run }
          - { python: "3.11", command: make test-lowest }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2 # for the colmap program
      - run: ${{ matrix.command }}

  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: make demo
      - run: .venv/bin/siftgpu devices --check --json
      - run: make test-webgpu

  windows:
    runs-on: windows-2025
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    env:
      MESA: 23.3.1
      GALLIUM_DRIVER: llvmpipe
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Put Mesa beside python.exe, where Windows looks for OpenGL first
        run: |
          curl --fail --location --retry 3 --output mesa.7z \
            "https://github.com/pal1000/mesa-dist-win/releases/download/$MESA/mesa3d-$MESA-release-msvc.7z"
          7z e mesa.7z "-o$(python -c 'import sys; print(sys.base_prefix, end="")')" \
            x64/opengl32.dll x64/libgallium_wgl.dll x64/libglapi.dll
      - run: python -m pip install --editable ".[colmap,heic,hloc,video]" hypothesis pytest
      - name: Use the command line from cmd, which expands no wildcards
        shell: cmd
        run: |
          siftgpu devices --check || exit /b 1
          siftgpu match samples\*.jpg --max-size 800 --model homography || exit /b 1
          siftgpu colmap samples database.db --max-size 800
      - name: Run the tests that need no fork, signals, named pipes or X server
        run: >
          python -m pytest
          tests/extraction/test_{pyramid,detection,selection,orientation,description,given_keypoints,tiling}.py
          tests/matching/test_matching.py tests/geometry/test_verify.py tests/opencv
          tests/cli/test_{commands,shell}.py tests/collection/test_older_outputs.py
          tests/images/test_{arrays,features,warp}.py
