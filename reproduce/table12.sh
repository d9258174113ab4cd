#!/usr/bin/env bash
# Table 12: BLIP on Flickr30k. Takes the options of `vlmprune table`; the grid is in table12.yaml.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune table 12 "$@"
