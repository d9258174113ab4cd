"""The wheel carries all that a table needs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from vlmprune.core.files import checkout


def test_a_table_runs_from_the_wheel_alone(siglip, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=checkout(), check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
        assert "vlmprune/_resources/results/v1/demo/table1.csv" in wheel.namelist()
    table = [sys.executable, "-m", "vlmprune", "table", "1", "--model", siglip, "--methods=porta"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(table, env=environment, check=True)
    assert "PORTA" in Path("runs/tables/table1-demo.tex").read_text()
    update = subprocess.run([*table, "--update", "--dry-run"], env=environment, capture_output=True, text=True)
    assert update.returncode == 2 and "checkout" in update.stderr  # so it was the wheel that ran
