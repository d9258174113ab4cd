#!/usr/bin/env bash
# The papers' headline cells that fit 40 hours on one 48 GB GPU, by the estimates in ARTIFACT.md.
# Takes --data, --out, --device and --dry-run. It resumes, and a table that fails does not stop the others.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
trap 'exit 130' INT

# Hours, then the table and its cells.
CELLS=(
    "7 1"
    "0.5 2"
    "0.3 10"
    "0.2 12"
    "17 3 --ratios=0.8 --methods=madtp,sjp,comp --dtype=bfloat16"
    "7.5 4 --part=blip-flickr --ratios=0.7 --methods=madtp,comp --dtype=bfloat16"
    "7 6 --ratios=0.62 --methods=dart,visionzip --dtype=bfloat16"
)

failed=()
for line in "${CELLS[@]}"; do
    read -ra words <<<"$line"
    echo "== Table ${words[*]:1} (about ${words[0]} h)"
    "$PYTHON" -P -m vlmprune table "${words[@]:1}" --profile=paper "$@" || failed+=("${words[1]}")
done

cat <<'REST'

Not run. Each is `bash reproduce/tableN.sh --profile paper`, with --dtype bfloat16 for Tables 3 to 6 and 11:
  Table 3    the other ratios, UPop, and two forms of SJP         145 h
  Table 4    CLIP, BLIP on COCO, and the rest of BLIP on Flickr   400 h
  Table 5    VQAv2 and captions                                   130 h
  Table 6    the rest; the trained methods need several GPUs      635 h
  Tables 7, 8 and 9                                                18 h
  Table 11                                                         37 h
REST
if ((${#failed[@]})); then
    echo "These tables failed: ${failed[*]}. The same command resumes them." >&2
    exit 1
fi
