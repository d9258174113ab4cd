#!/usr/bin/env bash
# Table 6: chat models. Takes the options of `vlmprune table`; the grid is in table6.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 6 "$@"
