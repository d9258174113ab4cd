#!/usr/bin/env bash
# Runs the tests. Takes pytest's options.
set -euo pipefail
DEV=1
source "$(dirname "${BASH_SOURCE[0]}")/../reproduce/environment.sh"
cd "$ROOT"
exec "$PYTHON" -P -m pytest "$@"
