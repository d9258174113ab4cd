#!/usr/bin/env bash
# Table 9: calibration source and size. Takes the options of `vlmprune table`; the grid is in table9.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 9 "$@"
