#!/usr/bin/env bash
# Table 11: CoMP's five parts. Takes the options of `vlmprune table`; the grid is in table11.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 11 "$@"
