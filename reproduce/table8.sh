#!/usr/bin/env bash
# Table 8: PORTA's assumptions. Takes the options of `vlmprune table`; the grid is in table8.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 8 "$@"
