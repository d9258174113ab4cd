#!/usr/bin/env bash
# Both papers' figures. Takes the options of `vlmprune figures`.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
exec "$PYTHON" -P -m vlmprune figures "$@"
