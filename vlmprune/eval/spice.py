"""SPICE (Anderson et al. 2016) times 100, from the Java program that pycocoevalcap ships."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from vlmprune.core.progress import say
from vlmprune.eval.metrics import Metric, mean
from vlmprune.eval.ngrams import Words

PROGRAM = "spice-1.0.jar"
STANFORD = ("lib/stanford-corenlp-3.6.0.jar", "lib/stanford-corenlp-3.6.0-models.jar")


def spice(written: Sequence[Words], references: Sequence[Sequence[Words]]) -> Metric | None:
    """None where it is not installed, or fails: the other scores of a long run are still worth having.

    pycocoevalcap's own wrapper would download Stanford's jars, write into its package and print on standard output.
    """
    if not (program := _program()):
        return None
    entries = [
        {"image_id": index, "test": " ".join(words), "refs": [" ".join(reference) for reference in own]}
        for index, (words, own) in enumerate(zip(written, references, strict=True))
    ]
    say(f"Computing SPICE for {len(entries):,} captions, which can take minutes.")
    with TemporaryDirectory() as folder:
        given, scored = Path(folder, "captions.json"), Path(folder, "scores.json")
        given.write_text(json.dumps(entries))
        command = ["java", "-Xmx8G", "-jar", program, given, "-cache", _parses().name, "-out", scored, "-silent"]
        run = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, errors="replace")
        if run.returncode or not scored.exists():
            lines = [line for line in run.stderr.splitlines() if "Exception" in line or "Error" in line]
            reason = lines[-1] if lines else f"exit status {run.returncode}"
            say(f"Note: SPICE is left out, as its program failed ({reason[:200]}). It needs Java 8 to 14.")
            return None
        scores = [entry["scores"]["All"]["f"] for entry in json.loads(scored.read_text())]
    return mean(100 * np.array([score or 0 for score in scores], float), lowest=0, highest=100)


def _program() -> Path | None:
    package = find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if shutil.which("java") and all(Path(folder, "spice", name).is_file() for name in (PROGRAM, *STANFORD)):
            return Path(folder, "spice", PROGRAM).resolve()
    return None


@cache
def _parses() -> TemporaryDirectory[str]:
    """Where the program keeps its parses, so that a table's references are parsed once."""
    return TemporaryDirectory()
