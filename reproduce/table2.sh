#!/usr/bin/env bash
# Table 2: Qwen2-VL on ScienceQA. Takes the options of `vlmprune table`; the grid is in table2.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 2 "$@"
