#!/usr/bin/env bash
# Table 7: every score with every allocation. Takes the options of `vlmprune table`; the grid is in table7.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 7 "$@"
