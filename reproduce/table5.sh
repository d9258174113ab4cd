#!/usr/bin/env bash
# Table 5: BLIP on VQAv2 and captions. Takes the options of `vlmprune table`; the grid is in table5.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 5 "$@"
