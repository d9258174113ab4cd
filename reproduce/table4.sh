#!/usr/bin/env bash
# Table 4: retrieval with BLIP and CLIP. Takes the options of `vlmprune table`; the grid is in table4.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 4 "$@"
