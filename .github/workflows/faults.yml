# Proves that the gate fails on edited files and on subtle faults in the methods, and runs the slowest tests.
name: Faults

on:
  schedule:
    - cron: "47 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  prove:
    runs-on: ubuntu-latest
    timeout-minutes: 35
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Install Slurm, for the test that starts one
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends slurmctld slurmd slurm-client munge
      - run: bash tests/run.sh tests/faults
      - run: bash tests/run.sh -m weekly
