"""docs/deploy.md, as it is written, on tiny models."""

import json
import re
import shlex
import shutil
from pathlib import Path

import open_clip
import torch
from conftest import COLOURS
from safetensors.torch import load_file

from vlmprune.core.files import checkout


def test_its_commands_and_code_run(native, labelled, command, capsys, monkeypatch):
    shutil.copytree(labelled, "my-images")
    state = {f"module.{name}": each for name, each in load_file(native / "open_clip_model.safetensors").items()}
    torch.save({"epoch": 10, "state_dict": state}, "epoch_10.pt")
    tiny = json.loads((native / "open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setattr(open_clip, "get_model_config", lambda name: dict(tiny))
    page = (checkout() / "docs" / "deploy.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
            assert capsys.readouterr().out.strip() in COLOURS
        for line in block.splitlines() if language == "bash" else ():
            status, _, error = command(*shlex.split(line)[1:])
            assert status == 0, error
    model = open_clip.create_model("local-dir:restored")
    assert 0.25 <= (model.visual.transformer.resblocks[0].mlp.c_fc.weight == 0).double().mean() <= 0.75
    assert json.loads(Path("sparsest/vlmprune.json").read_text())["max_drop"]["items"] == 3
