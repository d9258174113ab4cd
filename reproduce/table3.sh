#!/usr/bin/env bash
# Table 3: BLIP on NLVR2. Takes the options of `vlmprune table`; the grid is in table3.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 3 "$@"
