#!/usr/bin/env bash
# Runs the tests. Takes pytest's options.
set -euo pipefail
DEV=1
source "$(dirname "${BASH_SOURCE[0]}")/../reproduce/environment.sh"
cd "$ROOT"
# The tests' models are tiny, so processes pay better than threads.
OMP_NUM_THREADS=1 exec "$PYTHON" -P -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
