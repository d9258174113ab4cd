# shellcheck shell=bash
# Sourced by the other scripts. Sets ROOT to the checkout and PYTHON to an interpreter that has it installed:
# the active one if it does, and otherwise that of .venv, which is created and kept up to date here.
# Set DEV=1 first to ask for the development tools too.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)

has_this_checkout() {
    "$1" -P - "$ROOT" "${DEV:-}" 2>/dev/null <<'PYTHON'
import sys
from importlib.util import find_spec
from pathlib import Path

here = Path(find_spec("vlmprune").origin).resolve().parents[1] == Path(sys.argv[1])
tools = ["xdist", "hypothesis", "datasets", "diffusers", "hatchling", "onnxruntime", "ruff", "mypy", "importlinter"] if sys.argv[2] else []
sys.exit(not (here and all(map(find_spec, ["torch", *tools]))))
PYTHON
}

PYTHON=$(command -v python3 || command -v python || true)
if ! has_this_checkout "$PYTHON"; then
    if [[ ! -x $ROOT/.venv/bin/pip ]]; then
        if ! "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "vlmprune needs Python 3.11 or newer as python3." >&2
            exit 2
        fi
        "$PYTHON" -m venv "$ROOT/.venv"
    fi
    PYTHON=$ROOT/.venv/bin/python
    if ! has_this_checkout "$PYTHON" || ! cmp -s "$ROOT/pyproject.toml" "$ROOT/.venv/pyproject.toml"; then
        echo "Installing vlmprune into $ROOT/.venv. With PyTorch that is several GB, once." >&2
        "$PYTHON" -m pip install --editable "$ROOT${DEV:+[dev]}" >&2
        cp "$ROOT/pyproject.toml" "$ROOT/.venv/pyproject.toml"
    fi
fi
