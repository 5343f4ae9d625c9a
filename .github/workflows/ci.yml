name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.4.2
        with:
          activate-environment: true
          enable-cache: true
          cache-suffix: lint
      - run: uv pip install ".[lint]"
      - run: ruff check . && ruff format --check . && mypy

  docs:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.4.2
        with:
          activate-environment: true
          enable-cache: true
          cache-suffix: docs
      - run: uv pip install ".[docs]"
      - run: sphinx-build -W -c docs . build/site

  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: tensorflow, backend: tensorflow }
          - { name: jax, backend: jax, packages: jax jax2onnx, markers: not once }
          - { name: torch, backend: torch, packages: torch, markers: not once }
          - { name: floors, backend: tensorflow, packages: -r floors.txt, python: "3.13" }
    env:
      KERAS_BACKEND: ${{ matrix.backend }}
      OMP_NUM_THREADS: "1"
      OPENBLAS_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.4.2
        with:
          python-version: ${{ matrix.python }} # If empty, .python-version applies.
          activate-environment: true
          enable-cache: true
          cache-suffix: ${{ matrix.name }}
      - name: Pin the dependencies to their declared floors
        if: matrix.name == 'floors'
        run: uv pip compile pyproject.toml --resolution lowest-direct --only-binary ":all:" --no-deps -o floors.txt
      - run: uv pip install --torch-backend cpu ".[data,test]" ${{ matrix.packages }}
      - name: Test the installed package
        run: rm -r keras_asni && python -m pytest -n auto -m "${{ matrix.markers }}"
