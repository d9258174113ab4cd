"""Reading LLaVA's original folder format. The proof against LLaVA's own package is described in docs/formats.md."""

import fnmatch
import json
import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
import sentencepiece
import torch
import transformers
from conftest import TOWER, picture
from safetensors.torch import load_file

import vlmprune
from vlmprune import UserError
from vlmprune.models.abilities import Decoding, Request
from vlmprune.models.checkpoint import locate
from vlmprune.models.llava import SYSTEM
from vlmprune.models.loading import skeleton

PEER = os.environ.get("VLMPRUNE_LLAVA_PYTHON")
VOCABULARY, MAX_TOKENS = 400, 8
IMAGES = {"wide.png": picture(0, (75, 40)), "tall.png": picture(1, (21, 50)), "square.png": picture(2, (48, 48))}
QUESTIONS = ["What is in the picture?", " Two  spaces,\n\nlines and a café 猫 ", "Which?\nA. red\nB. 12"]
CASES = [(image, question) for image in [*IMAGES, None] for question in QUESTIONS]
VARIANTS = {
    "released": {"image_aspect_ratio": "pad", "mm_vision_select_layer": -2},
    "stale-tower": {"image_aspect_ratio": "pad", "mm_vision_select_layer": -2, "with_tower": True},
    "tuned": {
        "image_aspect_ratio": "square",
        "mm_vision_select_layer": -1,
        "mm_vision_select_feature": "cls_patch",
        "unfreeze_mm_vision_tower": True,
        "num_key_value_heads": 2,
        "rope_theta": 500.0,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    },
}


def train_tokenizer(folder):
    """With Llama's settings."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([SYSTEM, "USER: ASSISTANT:", QUESTIONS[0], "Two  spaces,  lines and  red"]),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        split_digits=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )


def ask(model):
    """Each case's first logits and answer."""
    requests = [Request(IMAGES.get(image), QUESTIONS) for image in [*IMAGES, None]]
    replies = model.answer(requests, Decoding(max_tokens=MAX_TOKENS))
    logits = model.model.lm_head(torch.stack([reply.state for reply in replies]))
    return logits[:, :VOCABULARY], [reply.text for reply in replies]


def plain_inputs(processor, image, question):
    content = [{"type": "image", "image": IMAGES[image]}] if image else []
    turns = [{"role": "user", "content": [*content, {"type": "text", "text": question}]}]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    return processor.apply_chat_template(turns, **options)


def in_llavas_terms(ids):
    """One -200 in place of the image's tokens."""
    pairs = zip(ids, [None, *ids], strict=False)
    return [-200 if token == VOCABULARY else token for token, last in pairs if not token == last == VOCABULARY]


@pytest.fixture(scope="module")
def proof(tmp_path_factory):
    if not PEER:
        pytest.skip("VLMPRUNE_LLAVA_PYTHON does not name the interpreter of environment-llava.yml")
    root = tmp_path_factory.mktemp("llava-peer")
    train_tokenizer(root)
    for name, image in IMAGES.items():
        image.save(root / name)
    (root / "cases.json").write_text(json.dumps({"variants": VARIANTS, "cases": CASES, "max_tokens": MAX_TOKENS}))
    script, apart = Path(__file__).parent / "peers/llava_peer.py", {"HF_HOME": str(root), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([PEER, script, root], env=os.environ | apart, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return root


@pytest.mark.parametrize("variant", VARIANTS)
def test_llavas_own_package_agrees(variant, proof):
    theirs, model = json.loads((proof / f"{variant}.json").read_text()), vlmprune.load(proof / variant, device="cpu")
    assert len({case["answer"] for case in theirs}) > len(CASES) / 2
    ids = [in_llavas_terms(plain_inputs(model.processor, *case).input_ids[0].tolist()) for case in CASES]
    assert ids == [case["ids"] for case in theirs]
    logits, answers = ask(model)
    torch.testing.assert_close(logits, torch.tensor([case["logits"] for case in theirs]), rtol=0, atol=1e-4)
    assert answers == [case["answer"] for case in theirs]


@pytest.fixture(scope="module")
def original(clip, tmp_path_factory):
    """Laid out like liuhaotian/llava-v1.5-7b."""
    folder = tmp_path_factory.mktemp("llava") / "tiny-llava"
    folder.mkdir()
    train_tokenizer(folder)
    tokenizer = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": False, "pad_token": None}
    tokenizer["eos_token"] = {"__type": "AddedToken", "content": "</s>", "normalized": True}  # as in early releases
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    config = TOWER | {"vocab_size": VOCABULARY, "pad_token_id": 0, "rope_scaling": None, "initializer_range": 0.2}
    torch.manual_seed(0)
    state = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).state_dict()
    projector = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.GELU(), torch.nn.Linear(32, 32))
    state |= projector.state_dict(prefix="model.mm_projector.")
    state |= {f"model.layers.{index}.self_attn.rotary_emb.inv_freq": torch.ones(8) for index in range(3)}
    for shard in (0, 1):
        part = {name: state[name].half() for name in list(state)[shard::2]}
        torch.save(part, folder / f"pytorch_model-0000{shard + 1}-of-00002.bin")
    config |= VARIANTS["released"] | {"model_type": "llava", "mm_projector_type": "mlp2x_gelu", "max_length": 4096}
    (folder / "config.json").write_text(json.dumps(config | {"mm_vision_tower": str(clip)}))
    return folder


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def edit(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_weights_come_from_both_folders(original, clip):
    model = vlmprune.load(original, device="cpu").model.model
    state = {name: tensor for path in original.glob("*.bin") for name, tensor in torch.load(path).items()}
    state |= load_file(clip / "model.safetensors")
    for ours, name in [
        (model.multi_modal_projector.linear_1, "model.mm_projector.0"),
        (model.multi_modal_projector.linear_2, "model.mm_projector.2"),
        (model.language_model.layers[2].mlp.up_proj, "model.layers.2.mlp.up_proj"),
        (model.vision_tower.encoder.layers[1].mlp.fc1, "vision_model.encoder.layers.1.mlp.fc1"),
    ]:
        assert torch.equal(ours.weight, state[f"{name}.weight"].half().float())


def test_a_pruned_one_is_a_plain_transformers_folder(original, clip, captioned, tmp_path):
    out = tmp_path / "out"
    record = vlmprune.prune(original, "wanda", out, sparsity=0.5, calib=captioned, samples=4)
    assert record["achieved"] == 0.5
    assert not [path for path in out.iterdir() if str(clip.parent).encode() in path.read_bytes()]
    plain = transformers.AutoModelForImageTextToText.from_pretrained(out)
    processor = transformers.AutoProcessor.from_pretrained(out, backend="pil")
    assert plain.dtype == torch.float16
    matrices = [p for name, p in plain.float().named_parameters() if ".layers." in name and p.ndim == 2]
    assert sum(int((p == 0).sum()) for p in matrices) == sum(tower["zeros"] for tower in record["towers"].values())
    pieces = sentencepiece.SentencePieceProcessor(str(original / "tokenizer.model"))
    logits, answers = ask(vlmprune.load(out, device="cpu"))
    for index, (image, question) in enumerate(CASES):
        inputs = plain_inputs(processor, image, question)
        expected = pieces.encode(f"{SYSTEM} USER: {question} ASSISTANT:")
        if image:
            expected = [*pieces.encode(f"{SYSTEM} USER: "), -200, *pieces.encode(f"\n{question} ASSISTANT:")]
        assert in_llavas_terms(inputs.input_ids[0].tolist()) == [pieces.bos_id(), *expected]
        reply = plain.generate(**inputs, max_new_tokens=MAX_TOKENS, output_logits=True, return_dict_in_generate=True)
        torch.testing.assert_close(reply.logits[0][0, :VOCABULARY], logits[index], rtol=0, atol=1e-4)
        tokens = reply.sequences[0, inputs.input_ids.shape[1] :]
        assert processor.decode(tokens, skip_special_tokens=True).strip() == answers[index]


def test_a_reply_ends_with_the_end_token(original):
    turns = [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": "red"}]
    processor = vlmprune.load(original).processor
    pieces = sentencepiece.SentencePieceProcessor(str(original / "tokenizer.model"))
    expected = pieces.encode(f"{SYSTEM} USER: Which? ASSISTANT: red", add_bos=True, add_eos=True)
    assert processor.tokenizer(processor.apply_chat_template(turns)).input_ids == expected


def test_the_7b_model_has_its_shapes(copy, clip):
    """The parameters of Llama-2-7B, CLIP ViT-L/14 at 336 px and the projector, and two rows for the image token."""
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
    edit(shutil.copytree(clip, copy / "tower"), vision_config=vision | {"image_size": 336, "patch_size": 14})
    language = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "num_attention_heads": 32}
    edit(copy, **language, vocab_size=32000, mm_vision_tower="tower")
    shapes = skeleton(locate(copy))
    assert [len(tower.blocks) for tower in shapes.towers.values()] == [23, 32]
    assert shapes.model.num_parameters() == 6_738_415_616 + 303_507_456 + 20_979_712 + 2 * 4096


def test_the_digest_covers_the_vision_tower(copy, clip):
    shutil.copytree(clip, copy / "tower")
    edit(copy, mm_vision_tower="tower")
    before = locate(copy).digest
    with (copy / "tower/model.safetensors").open("ab") as file:
        file.write(b" ")
    assert locate(copy).digest != before


def test_both_parts_come_from_the_hub(original, copy, clip, tmp_path, monkeypatch):
    edit(copy, mm_vision_tower="someone/clip", model_type="llava_llama")

    def serve(repo, *, allow_patterns, **_):
        snapshot = tmp_path / repo.replace("/", "-")
        snapshot.mkdir(exist_ok=True)
        for path in {"someone/llava": copy, "someone/clip": clip}[repo].iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", serve)
    assert locate("someone/llava").family == "llava-original"
    assert not [*tmp_path.glob("someone-*/*.bin"), *tmp_path.glob("someone-*/*.safetensors")]
    assert torch.equal(ask(vlmprune.load("someone/llava"))[0], ask(vlmprune.load(original))[0])


def keep_the_projector(folder):
    for path in folder.glob("*.bin"):
        path.replace(folder / "mm_projector.bin")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "LoRA"),
        (keep_the_projector, "at most a projector"),
        (lambda folder: edit(folder, image_aspect_ratio="anyres"), r"LLaVA-1\.6.*anyres"),
        (lambda folder: edit(folder, model_type="llava_mistral"), "model_type is llava_mistral"),
        (lambda folder: edit(folder, mm_projector_type="linear"), "mm_projector_type is linear"),
        (lambda folder: edit(folder, mm_use_im_start_end=True), "mm_use_im_start_end"),
        (lambda folder: edit(folder, mm_vision_tower="./absent"), "no such folder"),
        (lambda folder: edit(folder, mm_vision_tower="."), "not a CLIP"),
        (lambda folder: edit(folder, vocab_size=300), "more than the model's 300"),
        (lambda folder: (folder / "tokenizer.model").unlink(), "no tokenizer.model"),
        (lambda folder: next(folder.glob("*.bin")).unlink(), "lacks .* weights"),
        (lambda folder: torch.save({"a": Path("b")}, next(folder.glob("*.bin"))), "more than tensors"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(damage, message, copy):
    damage(copy)
    with pytest.raises(UserError, match=message):
        vlmprune.load(copy)


@pytest.mark.parametrize("aspect", ["pad", "square"])
def test_a_saved_copy_answers_as_the_original_does(copy, aspect, tmp_path):
    edit(copy, image_aspect_ratio=aspect)
    logits, answers = ask(vlmprune.load(copy, device="cpu"))
    vlmprune.prune(copy, "dense", tmp_path / "out", sparsity=0.5)
    saved = vlmprune.load(tmp_path / "out", device="cpu")
    llama = transformers.LlamaTokenizer.from_pretrained(copy, add_bos_token=True, pad_token="<unk>")
    llama.add_tokens(["<image>"], special_tokens=True)  # as the hub's copies of LLaVA have it
    as_on_the_hub = vlmprune.load(tmp_path / "out", device="cpu")
    as_on_the_hub.processor.tokenizer = llama
    for model in (saved, as_on_the_hub):
        torch.testing.assert_close(ask(model)[0], logits, rtol=0, atol=1e-5)
        assert ask(model)[1] == answers
