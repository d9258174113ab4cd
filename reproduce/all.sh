#!/usr/bin/env bash
# Every table in turn. Takes the options of `vlmprune table`. A table that fails does not stop the others.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
trap 'exit 130' INT
table=1 failed=()
while [[ -f $ROOT/reproduce/table$table.yaml ]]; do
    echo "== Table $table"
    "$PYTHON" -P -m vlmprune table "$table" "$@" || failed+=("$table")
    table=$((table + 1))
done
if ((${#failed[@]})); then
    echo "These tables failed: ${failed[*]}. The same command resumes them." >&2
    exit 1
fi
