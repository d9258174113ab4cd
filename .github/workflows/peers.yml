# Holds the readers of LAVIS's and LLaVA's checkpoints to those packages, each in an environment of its own.
name: Peers

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  prove:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    strategy:
      fail-fast: false
      matrix:
        include:
          - {peer: lavis, package: salesforce-lavis==1.0.2, variable: VLMPRUNE_LAVIS_PYTHON, test: test_blip_lavis.py}
          - {peer: llava, package: llava-torch==1.2.2.post1, variable: VLMPRUNE_LLAVA_PYTHON, test: test_llava_original.py}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Create the peer's environment
        run: |
          conda env create --file environment-${{ matrix.peer }}.yml --prefix "$RUNNER_TEMP/peer"
          "$RUNNER_TEMP/peer/bin/python" -m pip install --no-deps ${{ matrix.package }}
          echo "${{ matrix.variable }}=$RUNNER_TEMP/peer/bin/python" >> "$GITHUB_ENV"
      - run: bash tests/run.sh tests/${{ matrix.test }}
