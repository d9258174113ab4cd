#!/usr/bin/env bash
# Table 1: PORTA's CLIP sweep. Takes the options of `vlmprune table`; the grid is in table1.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 1 "$@"
