name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.sessions }} (${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        sessions:
          - tests
          - oldest newest
          - lint types install proto -- --check
          - tensorflow
          - frameworks
          - openvino onnx
        include:
          - { os: macos-latest, sessions: tests }
          - { os: windows-latest, sessions: tests }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.13
            3.11
      - run: python -m pip install nox uv
      - run: nox -s ${{ matrix.sessions }}
