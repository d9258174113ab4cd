#!/usr/bin/env bash
# Table 13: beyond the papers. Takes the options of `vlmprune table`; the grid is in table13.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 13 "$@"
