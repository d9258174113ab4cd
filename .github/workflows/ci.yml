name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: models-${{ hashFiles('reproduce/*.yaml') }}
      - name: Install LaTeX, for the test that compiles the tables
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-recommended
      - run: bash .ci/run
