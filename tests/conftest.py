"""Tiny random models in the real checkpoint formats, and small image folders."""

import gc
import io
import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import open_clip
import pytest
import sentencepiece
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

from vlmprune import UserError, cli
from vlmprune.core.recipe import builtin_recipes, find_recipe
from vlmprune.models import tiny
from vlmprune.models.checkpoint import locate
from vlmprune.models.tiny import TOWER, VISION

SLICES = os.environ.get("VLMPRUNE_DATA")
RECIPES = dict(map(find_recipe, builtin_recipes()))
ONE_SHOT = [name for name, recipe in RECIPES.items() if any("score" in step for step in recipe.steps)] + ["tether"]
SIGLIP = "google/siglip-base-patch16-224"
ENCODERS = ["clip", "siglip", "retrieval", "captioning", "vqa", "nlvr"]
NATIVE_VISION = {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}
COLOURS = ["blue", "green", "red"]


def pytest_collection_finish():
    """Tables collect garbage between cells, which is slow if it must go through all that has been imported."""
    gc.collect()
    gc.freeze()


def picture(seed, size=(48, 40)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)).resize(size)


def encoded(image, form="PNG"):
    content = io.BytesIO()
    image.save(content, form)
    return content.getvalue()


def needs_hub(model):
    """Offline, a test on real weights is skipped. In CI it fails instead."""
    try:
        assert locate(model).weights
    except UserError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{model} cannot be downloaded: {error}")
    return model


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VLMPRUNE_DATA", raising=False)


@pytest.fixture
def slices():
    if not SLICES:
        pytest.skip("VLMPRUNE_DATA is not set, and the benchmarks' licences forbid shipping them")
    return Path(SLICES)


@pytest.fixture
def command(capsys, monkeypatch):
    """Run the command line in this process; returns exit status, standard output and standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["vlmprune", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty hub. Gives the folder for a dataset's files."""
    import mock_hub  # late, as it imports this module

    mock_hub.serve(monkeypatch, tmp_path / "hub")
    return partial(mock_hub.place, tmp_path / "hub")


@pytest.fixture
def benchmarks(tmp_path_factory, monkeypatch):
    """A hub with the `paper` profiles' datasets, written once."""
    import mock_hub

    root = tmp_path_factory.getbasetemp() / "benchmarks"
    mock_hub.serve(monkeypatch, root if root.exists() else mock_hub.fill(root))


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    return tiny.clip(tmp_path_factory.mktemp("models") / "tiny-clip")


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-siglip"
    words = ["a photo of the quick brown fox", "jumps over a lazy dog 0123456789", *COLOURS]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words), model_prefix=folder.parent / "pieces", vocab_size=40, minloglevel=2
    )
    text = TOWER | {"vocab_size": 40, "max_position_embeddings": 24, "bos_token_id": None, "eos_token_id": None}
    torch.manual_seed(0)
    transformers.SiglipModel(transformers.SiglipConfig(text_config=text, vision_config=VISION)).save_pretrained(folder)
    tokenizer = transformers.SiglipTokenizer(str(folder.parent / "pieces.model"), model_max_length=24)
    images = transformers.SiglipImageProcessor(size={"height": 32, "width": 32})
    transformers.SiglipProcessor(images, tokenizer).save_pretrained(folder)
    return folder


def open_clip_model(folder, vision, **more):
    text = {"context_length": 20, "width": 32, "heads": 2, "layers": 2}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text} | more
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    save_file(open_clip.create_model(f"local-dir:{folder}").state_dict(), folder / "open_clip_model.safetensors")
    return folder


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    return open_clip_model(tmp_path_factory.mktemp("native"), NATIVE_VISION)


@pytest.fixture(scope="session")
def timm_vit(tmp_path_factory):
    vision = {"image_size": 160, "timm_model_name": "test_vit", "timm_pool": "token", "timm_proj": "linear"}
    return open_clip_model(tmp_path_factory.mktemp("timm"), vision, custom_text=True)


@pytest.fixture(params=["clip", "siglip", "native", "timm_vit"])
def family(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Class subfolders."""
    folder = tmp_path_factory.mktemp("labelled")
    for index in range(12):
        (folder / COLOURS[index % 3]).mkdir(exist_ok=True)
        picture(index).save(folder / COLOURS[index % 3] / f"{index:02}.png")
    return folder


@pytest.fixture(scope="session")
def captioned(tmp_path_factory):
    """Images with a metadata file. The captions differ in length."""
    folder = tmp_path_factory.mktemp("captioned")
    for index in range(12):
        picture(100 + index).save(folder / f"{index:02}.png")
    rows = [f"{index:02}.png,a {'big ' * (index % 4)}{COLOURS[index % 3]} {index}" for index in range(12)]
    (folder / "metadata.csv").write_text("\n".join(["file_name,caption", *rows]))
    return folder


@pytest.fixture(scope="session")
def encoders(tmp_path_factory, clip, siglip):
    """By name, every model that UPop and MADTP prune."""
    import tiny_blip

    blips = {name: getattr(tiny_blip, name)(tmp_path_factory.mktemp(name)) for name in ENCODERS[2:]}
    return {"clip": clip, "siglip": siglip} | blips


@pytest.fixture(scope="session")
def lessons(tmp_path_factory, captioned):
    """For each of those, its task and a source to train on."""
    folder = tmp_path_factory.mktemp("lessons")
    for index in range(12):
        picture(200 + index).save(folder / f"{index}.png")
    questions = [f"{i}.png,What is {'the ' * (i % 3)}photo?,{COLOURS[i % 3]}" for i in range(12)]
    (folder / "questions.csv").write_text("\n".join(["image,question,answer", *questions]))
    pairs = [f"{i}.png,{(i + 5) % 12}.png,the left is {'big ' * (i % 3)}red,{i % 2 == 0}" for i in range(12)]
    (folder / "pairs.csv").write_text("\n".join(["left,right,sentence,label", *pairs]))
    return dict.fromkeys(["clip", "siglip", "retrieval"], ("retrieval", captioned)) | {
        "captioning": ("captions", captioned),
        "vqa": ("vqa", folder / "questions.csv"),
        "nlvr": ("nlvr", folder / "pairs.csv"),
    }
