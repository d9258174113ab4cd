#!/usr/bin/env bash
# Table 10: pruning time and memory. Takes the options of `vlmprune table`; the grid is in table10.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 10 "$@"
