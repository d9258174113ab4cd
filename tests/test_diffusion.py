"""Pruning the text encoders of a diffusers pipeline, checked by diffusers itself."""

import fnmatch
import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import vlmprune
from vlmprune import UserError
from vlmprune.models.base import Batch
from vlmprune.models.checkpoint import locate

diffusers = pytest.importorskip("diffusers", reason="diffusers is an optional extra")

ENCODERS = ["text_encoder", "text_encoder_2"]
PROMPTS = ["a red fox", "a big blue dog 3"]


@pytest.fixture(scope="module")
def sdxl(clip, tmp_path_factory):
    """As in SDXL, the two tokenizers pad differently."""
    config = transformers.CLIPConfig.from_pretrained(clip).text_config.to_dict() | {"projection_dim": 16}
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=2,
        cross_attention_dim=64,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=6 * 4 + 16,
    )
    pipeline = diffusers.StableDiffusionXLPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(transformers.CLIPTextConfig(**config)),
        text_encoder_2=transformers.CLIPTextModelWithProjection(transformers.CLIPTextConfig(**config)),
        tokenizer=transformers.CLIPTokenizer.from_pretrained(clip, model_max_length=77),
        tokenizer_2=transformers.CLIPTokenizer.from_pretrained(clip, model_max_length=77, pad_token="-"),
        unet=unet,
        scheduler=diffusers.EulerDiscreteScheduler(),
    )
    folder = tmp_path_factory.mktemp("pipelines") / "tiny-sdxl"
    pipeline.save_pretrained(folder)
    for name in ENCODERS:  # the released files name every weight of the stack so
        path = folder / name / "model.safetensors"
        state = {k if k.startswith("text_") else f"text_model.{k}": v.clone() for k, v in load_file(path).items()}
        save_file(state, path, {"format": "pt"})
    return folder


@pytest.fixture
def copy(sdxl, tmp_path):
    return shutil.copytree(sdxl, tmp_path / "copy")


def load(folder, **options):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, **options)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def draw(pipeline):
    return pipeline(PROMPTS[0], num_inference_steps=2, generator=torch.manual_seed(0), output_type="np").images[0]


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def zeros(encoder):
    return sum(int((p == 0).sum()) for name, p in encoder.named_parameters() if ".layers." in name and p.ndim == 2)


def edit_index(folder, **changes):
    path = folder / "model_index.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def prune(model, out, **options):
    return vlmprune.prune(model, "magnitude", out, sparsity=0.5, **options)


@pytest.mark.parametrize("method", ["magnitude", "wanda", "sparsegpt", "multiflow", "porta", "porta-released"])
def test_diffusers_draws_with_the_result(method, sdxl, captioned, command, tmp_path):
    out = tmp_path / "out"
    status, printed, notes = command(
        "prune", sdxl, "--method", method, "--sparsity", 0.5, "--calib", captioned, "--out", out, "--json"
    )
    assert status == 0, notes
    assert "never reads the last block of text_encoder," in notes
    record, pipeline = json.loads(printed), load(out)
    per_block = 4 * 32 * 32 + 2 * 32 * 64
    assert record["towers"] == {
        name: {"weights": blocks * per_block, "zeros": zeros(getattr(pipeline, name))}
        for name, blocks in zip(ENCODERS, [2, 3], strict=True)
    }
    assert record["achieved"] == pytest.approx(0.5, abs=0.02)
    image = draw(pipeline)
    assert np.isfinite(image).all()
    assert not np.allclose(image, draw(load(sdxl)), atol=1e-4)
    before, after = files(sdxl), files(out)
    assert set(after) == {*before, "vlmprune.json"}
    assert {name for name in before if before[name] != after[name]} == {f"{e}/model.safetensors" for e in ENCODERS}
    for name in ENCODERS:
        assert load_file(out / name / "model.safetensors").keys() == load_file(sdxl / name / "model.safetensors").keys()


def test_the_towers_are_the_blocks_that_change_the_image(sdxl):
    towers, pipeline = vlmprune.load(sdxl).towers, load(sdxl)
    dense = draw(pipeline)
    for name in ENCODERS:
        weights = [p for key, p in getattr(pipeline, name).named_parameters() if key.endswith("fc2.weight")]
        read = []
        for weight in weights:
            weight.data.neg_()
            read.append(not np.array_equal(draw(pipeline), dense))
            weight.data.neg_()
        assert read == [index < len(towers[name].blocks) for index in range(3)]


def test_calibration_sees_what_the_denoiser_is_given(sdxl):
    model, seen = vlmprune.load(sdxl), []
    for encoder in model.model.values():
        last = next(module for name, module in encoder.named_modules() if name.endswith("layers.2"))
        last.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    for (feed,) in model.feeds(Batch([], PROMPTS)).values():
        assert feed.real is None
        feed.run()
    torch.testing.assert_close(torch.cat(seen, -1), load(sdxl).encode_prompt(PROMPTS)[0])


def test_padding_is_left_out_where_only_the_end_token_is_read(copy):
    edit_index(copy, _class_name="FluxPipeline")
    model = vlmprune.load(copy)
    assert len(model.towers["text_encoder"].blocks) == 3
    (feed,) = model.feeds(Batch([], PROMPTS))["text_encoder"]
    assert feed.real.sum(1).tolist() == [2 + len(prompt.replace(" ", "")) for prompt in PROMPTS]


def test_one_tower_alone(sdxl, tmp_path):
    prune(sdxl, tmp_path / "out", towers=["text_encoder_2"])
    dense, saved = (load_file(folder / "text_encoder/model.safetensors") for folder in (sdxl, tmp_path / "out"))
    torch.testing.assert_close(saved, dense, rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"max_shard_size": "40KB"}])
def test_a_folder_of_fp16_variants_stays_one(options, sdxl, tmp_path):
    load(sdxl, dtype=torch.float16).save_pretrained(tmp_path / "half", variant="fp16", **options)
    record = prune(tmp_path / "half", tmp_path / "out")
    pipeline = load(tmp_path / "out", variant="fp16")
    for name in ENCODERS:
        assert zeros(getattr(pipeline, name)) == record["towers"][name]["zeros"]
        saved = load_file(tmp_path / "out" / name / "model.fp16.safetensors")
        assert {tensor.dtype for tensor in saved.values()} == {torch.float16}
    assert files(tmp_path / "out/unet") == files(tmp_path / "half/unet")


def test_pickled_weights_are_read_and_leave_no_dense_copy(copy, tmp_path):
    path = copy / "text_encoder/model.safetensors"
    torch.save(load_file(path), path.with_name("pytorch_model.bin"))
    path.unlink()
    record = prune(copy, tmp_path / "out")
    assert set(files(tmp_path / "out/text_encoder")) == {"config.json", "model.safetensors"}
    assert zeros(load(tmp_path / "out").text_encoder) == record["towers"]["text_encoder"]["zeros"]


def test_only_one_format_comes_from_the_hub(sdxl, copy, tmp_path, monkeypatch):
    spare = [
        "sd_xl_base_1.0.safetensors",
        "vae_1_0/diffusion_pytorch_model.safetensors",
        *(f"text_encoder/{name}" for name in ("model.fp16.safetensors", "pytorch_model.bin", "openvino_model.bin")),
        *(f"unet/{name}" for name in ("diffusion_pytorch_model.fp16.safetensors", "model.onnx", "model.onnx_data")),
    ]
    remote, snapshot = files(sdxl) | dict.fromkeys(spare, b"spare") | {"LICENSE.md": b"terms"}, tmp_path / "c0ffee"

    def serve(repo, *, allow_patterns, **_):
        for name, content in remote.items():
            if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
                (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                (snapshot / name).write_bytes(content)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", serve)
    prune("someone/tiny-sdxl", tmp_path / "out")
    assert set(files(snapshot)) == set(remote) - set(spare)
    assert set(files(tmp_path / "out")) == {*files(snapshot), "vlmprune.json"}
    serve("", allow_patterns=["*"])
    prune(snapshot, tmp_path / "again")
    assert set(files(tmp_path / "again")) == set(files(tmp_path / "out"))


def test_other_components_and_custom_code_are_copied_unread(copy, command, tmp_path):
    (copy / "text_encoder_2/model.safetensors").write_bytes(b"not weights")
    (copy / "unet/diffusion_pytorch_model.safetensors").write_bytes(b"not weights")
    for name in ("mine.py", "unet/my_unet.py"):
        (copy / name).write_text("raise SystemExit('this was run')")
    shutil.copytree(copy / "vae", copy / "vae_1")
    edit_index(
        copy,
        _class_name=["mine", "MyPipeline"],
        unet=["my_unet", "MyUNet"],
        text_encoder_2=["transformers", "T5EncoderModel"],
        vae=["diffusers", "MultiControlNetModel"],
    )
    status, _, notes = command("prune", copy, "--method", "magnitude", "--sparsity", 0.5, "--out", tmp_path / "out")
    assert status == 0, notes
    assert "text_encoder_2 is a T5EncoderModel" in notes
    assert "copied, not run" in notes
    after = files(tmp_path / "out")
    assert [name for name, content in files(copy).items() if after[name] != content] == [
        "text_encoder/model.safetensors"
    ]


def test_the_digest_covers_every_component(sdxl, copy):
    digests = [locate(copy).digest]
    assert digests == [locate(sdxl).digest]
    for name in ("text_encoder_2/model.safetensors", "vae/diffusion_pytorch_model.safetensors", "unet/config.json"):
        (copy / name).write_bytes((copy / name).read_bytes() + b" ")
        digests.append(locate(copy).digest)
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "unet/diffusion_pytorch_model.safetensors").unlink(), "files of its unet"),
        (lambda folder: (folder / "vae/config.json").unlink(), "files of its vae"),
        (lambda folder: shutil.rmtree(folder / "tokenizer_2"), "files of its tokenizer_2"),
        (lambda folder: edit_index(folder, tokenizer=[None, None]), "has no tokenizer"),
        (lambda folder: edit_index(folder, **{"../vae": ["diffusers", "AutoencoderKL"]}), "damaged"),
        (
            lambda folder: edit_index(folder, text_encoder=[None, None], text_encoder_2=["transformers", "T5"]),
            r"no CLIP text encoder.*text_encoder_2 \(T5\)",
        ),
    ],
)
def test_a_faulty_pipeline_is_refused(damage, message, copy, tmp_path):
    damage(copy)
    with pytest.raises(UserError, match=message):
        prune(copy, tmp_path / "out")


def test_a_missing_shard_is_refused(sdxl, tmp_path):
    load(sdxl).save_pretrained(tmp_path / "shards", max_shard_size="40KB")
    next((tmp_path / "shards/unet").glob("*-00002-*")).unlink()
    with pytest.raises(UserError, match="files of its unet"):
        locate(tmp_path / "shards")


def test_a_method_that_needs_a_loss_is_refused(sdxl, captioned, tmp_path):
    with pytest.raises(UserError, match="probes a loss"):
        vlmprune.prune(sdxl, "ecoflap", tmp_path / "out", sparsity=0.5, calib=captioned)


def test_overwriting_spares_a_users_file_in_a_subfolder(sdxl, tmp_path):
    assert "never reads the last block" in prune(sdxl, tmp_path / "out")["notes"][0]
    prune(sdxl, tmp_path / "out", overwrite=True)
    (tmp_path / "out" / "unet" / "mine.txt").write_text("keep")
    with pytest.raises(UserError, match=r"unet/mine\.txt"):
        prune(sdxl, tmp_path / "out", overwrite=True)


def test_images_alone_cannot_calibrate_it(sdxl, captioned, tmp_path):
    shutil.copytree(captioned, tmp_path / "bare", ignore=shutil.ignore_patterns("*.csv"))
    with pytest.raises(UserError, match="is calibrated on text"):
        vlmprune.prune(sdxl, "wanda", tmp_path / "out", sparsity=0.5, calib=tmp_path / "bare")
