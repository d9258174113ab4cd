"""Chat models against plain transformers, one question at a time."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest
import tiny_chat
import torch
import transformers
from conftest import ONE_SHOT, needs_hub, picture
from PIL import Image, ImageOps

import vlmprune
from vlmprune import UserError
from vlmprune.core.budget import Budget
from vlmprune.core.cache import Cache
from vlmprune.core.protocol import PUBLISHED, STANDARD
from vlmprune.data.calibration import draw
from vlmprune.data.sources import open_source
from vlmprune.models.abilities import CAPTION_REQUEST, Decoding, Request
from vlmprune.models.base import Batch
from vlmprune.models.checkpoint import locate
from vlmprune.models.llava import SYSTEM
from vlmprune.models.loading import Runtime, skeleton
from vlmprune.pruning.context import Context
from vlmprune.pruning.masks import removed
from vlmprune.pruning.method import Job, Method, Pruner

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
REQUESTS = [
    Request(picture(0, (96, 60)), ["What is it?", "Is there a much longer question to ask about it?", "Why?"]),
    Request(None, ["What is two and two?"]),
    Request(picture(1, (30, 30)), ["And this one?"]),
    Request(None, ["What is the name of the largest planet?"]),
    Request(picture(2, (40, 110)), ["Count them.", "Which colour is on top?"]),
]
SHORT = Decoding(max_tokens=6)


@pytest.fixture(scope="module", params=["smolvlm", "smolvlm2", "qwen2", "qwen25", "llava"])
def chat(request, tmp_path_factory):
    return getattr(tiny_chat, request.param)(tmp_path_factory.mktemp(request.param))


@pytest.fixture
def pairs(captioned):
    return draw(open_source(captioned), 5, 0, STANDARD)


class Plain:
    """The model as transformers' documentation uses it; LLaVA gets its authors' system line, padding and resizing."""

    def __init__(self, folder, model=None, **options):
        self.model = model or transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        backend = {"backend": "pil"} if self.model.config.model_type == "llava" else {}
        self.processor, self.options = transformers.AutoProcessor.from_pretrained(folder, **backend), options

    def inputs(self, image, question, reply=None):
        turns = [{"role": "user", "content": [{"type": "image"}] * bool(image) + [{"type": "text", "text": question}]}]
        turns += [{"role": "assistant", "content": [{"type": "text", "text": reply}]}] * bool(reply)
        text = self.processor.apply_chat_template(turns, add_generation_prompt=not reply)
        if self.model.config.model_type == "llava":
            text = f"{SYSTEM} {text.strip()}" + "</s>" * bool(reply)
            image = image and ImageOps.pad(image, [max(image.size)] * 2, color=(122, 116, 104))
        return self.processor(text=[text], images=image and [[image]], return_tensors="pt", **self.options)

    @torch.no_grad()
    def answers(self, requests, tokens=6):
        found = []
        for request in requests:
            for inputs in (self.inputs(request.image, question) for question in request.questions):
                output = self.model.generate(
                    **inputs, max_new_tokens=tokens, do_sample=False, return_dict_in_generate=True, output_logits=True
                )
                new = output.sequences[0, inputs["input_ids"].shape[1] :]
                found.append((self.processor.decode(new, skip_special_tokens=True).strip(), output.logits[0][0]))
        return found


def assert_answers_as(adapter, expected, requests=REQUESTS, batch_size=8):
    replies = adapter.answer(requests, SHORT, batch_size)
    assert [reply.text for reply in replies] == [text for text, _ in expected]
    for reply, (_, logits) in zip(replies, expected, strict=True):
        torch.testing.assert_close(adapter.model.lm_head(reply.state), logits, rtol=0, atol=2e-3)


def prune(model, method, pairs, protocol="standard", cache=None, **scope):
    recipe, runtime = Method.read(method, protocol), Runtime(model.device, "float32", 34)
    job = Job(model.checkpoint, runtime, recipe, Budget(0.5), scope.pop("towers", tuple(model.towers)), pairs, **scope)
    job.check(model)
    return Pruner(model, Cache(cache)).run(job)


def layer_inputs(plain, layers, pairs):
    """From whole, unpadded passes of the library's own forward."""
    seen = {layer.reader: [] for layer in layers}
    hooks = [r.register_forward_pre_hook(lambda r, args: seen[r].append(args[0].flatten(0, -2))) for r in seen]
    for image, text in zip(pairs.images(0), pairs.texts, strict=True):
        plain.model(**plain.inputs(image, CAPTION_REQUEST, text))
    for hook in hooks:
        hook.remove()
    return {layer: torch.cat(seen[layer.reader]) for layer in layers}


def test_answers_are_the_librarys_at_any_batch_size(chat):
    expected, adapter = Plain(chat).answers(REQUESTS), vlmprune.load(chat, device="cpu")
    assert len({text for text, _ in expected}) > 3
    for batch_size in (1, 3, 64):
        assert_answers_as(adapter, expected, batch_size=batch_size)


@pytest.mark.slow
def test_real_smolvlm_answers_as_the_library_does():
    adapter = vlmprune.load(needs_hub(SMOLVLM), device="cpu", resolution=512)
    requests = [Request(Image.new("RGB", (300, 200), "red"), ["Which colour is this?"]), REQUESTS[1], REQUESTS[3]]
    plain = Plain(adapter.checkpoint.folder, adapter.model, size={"longest_edge": 512})
    expected = plain.answers(requests)
    assert "red" in expected[0][0].lower()
    assert_answers_as(adapter, expected, requests)


@pytest.mark.slow
def test_real_smolvlm_chooses_as_it_does_under_lmms_eval(slices):
    """On the first of the 100 questions that were compared."""
    theirs = json.loads((Path(__file__).parent / "golden" / "lmms_eval.json").read_text())["letters"]
    first = pyarrow.parquet.read_table(slices / "scienceqa" / "test.parquet")[:6]
    answers = pyarrow.array(["ABCDE".index(theirs[problem]) for problem in first["id"].to_pylist()])
    pyarrow.parquet.write_table(first.drop_columns("answer").append_column("answer", answers), "peer.parquet")
    result = vlmprune.evaluate(needs_hub(SMOLVLM), "scienceqa", data="peer.parquet", resolution=512, device="cpu")
    assert (result.n, result.metrics["accuracy"], result.metrics["accuracy_IMG"]) == (6, 100, 100)


def test_an_image_and_a_prefix_are_read_once_and_a_decided_row_stops(chat):
    adapter, images, tokens = vlmprune.load(chat, device="cpu"), [], []
    adapter.towers["vision"].blocks[0].module.register_forward_hook(lambda *_: images.append(1))
    adapter.towers["language"].blocks[0].module.register_forward_hook(lambda _, x, __: tokens.append(x[0].shape[:2]))
    replies = adapter.answer([Request(picture(0), ["Who?", "Why?", "How?"])], Decoding(decided=lambda _: True))
    assert len(images) == 1 and [rows for rows, _ in tokens] == [1, 1, 3]  # the prefix, the image, the questions
    whole = adapter.answer([Request(picture(0), ["Who?", "Why?", "How?"])], Decoding(max_tokens=1))
    assert [reply.text for reply in replies] == [reply.text for reply in whole]


def test_a_question_that_spells_a_special_token_stays_text(chat):
    adapter = vlmprune.load(chat, device="cpu")
    token = adapter.processor.tokenizer.convert_ids_to_tokens(adapter.config.image_token_id)
    assert len(adapter.answer([Request(image, [f"What is {token}?"]) for image in (picture(0), None)], SHORT)) == 2
    with pytest.raises(UserError, match="Shorten it"):
        adapter.answer([Request(None, ["long " * 500])], SHORT)


def test_statistics_and_loss_are_those_of_plain_passes(chat, pairs):
    model = vlmprune.load(chat, device="cpu")
    plain, context = Plain(chat, model.model), Context(model, list(model.towers.values()), pairs, 51, Cache(None), "")
    inputs = layer_inputs(plain, model.layers, pairs)
    for layer, statistics in context.dense_moments().items():
        assert statistics.tokens == len(inputs[layer])
        torch.testing.assert_close(statistics.squares, inputs[layer].square().sum(0), rtol=1e-3, atol=1e-5)
    image, text = picture(3), "a red dog"
    whole = plain.inputs(image, CAPTION_REQUEST, text)
    labels = whole["input_ids"].clone()
    labels[:, : plain.inputs(image, CAPTION_REQUEST)["input_ids"].shape[1]] = -100
    for tower in model.towers:
        (loss,) = model.losses(tower, Batch([image], [text]))
        assert float(loss.run()) == pytest.approx(float(model.model(**whole, labels=labels).loss), rel=1e-4)


@pytest.mark.parametrize("method", ["wanda", "porta-released"])
def test_the_language_tower_reads_pruned_images_only_if_inputs_are_sequential(chat, method, pairs):
    dense, model = vlmprune.load(chat, device="cpu"), vlmprune.load(chat, device="cpu")
    prune(model, method, pairs)
    if method == "wanda":
        for layer, pruned in zip(dense.towers["vision"].layers, model.towers["vision"].layers, strict=True):
            layer.weight.copy_(pruned.weight)
    first = dense.towers["language"].blocks[0].layers
    inputs = layer_inputs(Plain(chat, dense.model), first, pairs)
    for layer, pruned in zip(first, model.towers["language"].blocks[0].layers, strict=True):
        gone = pruned.weight == 0
        scores = layer.weight.abs() * inputs[layer].norm(dim=0)
        ranking = "row" if method == "wanda" else "layer-exact"
        assert torch.equal(gone, removed(scores, Budget(float(gone.double().mean())), ranking))


@pytest.mark.parametrize("protocol", [STANDARD, PUBLISHED], ids=lambda protocol: protocol.name)
def test_every_method_meets_its_budget(chat, protocol, captioned):
    pairs = draw(open_source(captioned), 2, 0, protocol)
    model = vlmprune.load(chat, device="cpu")
    dense = [layer.weight.clone() for layer in model.layers]
    for method in ONE_SHOT:
        for layer, weight in zip(model.layers, dense, strict=True):
            layer.weight.copy_(weight)
        pruned = prune(model, method, pairs, protocol.name)
        assert pruned.sparsity == pytest.approx(0.5, abs=0.02), method
        assert list(pruned.sizes) == ["vision", "language"]


def test_counted_padding_does_not_depend_on_the_batch_size(chat, captioned):
    model, pairs = vlmprune.load(chat, device="cpu"), draw(open_source(captioned), 6, 0, PUBLISHED)
    found = []
    for size in (1, 64):
        context = Context(model, [model.towers["language"]], pairs, size, Cache(None), "")
        found.append(list(next(context.dense(padded=True)).values())[-1])
    lengths = [len(ids) for ids in model.processor.tokenizer(pairs.texts).input_ids]
    assert found[0].tokens == 2 * sum(map(max, lengths[::2], lengths[1::2])) > sum(lengths)
    assert torch.equal(found[0].squares, found[1].squares)


def test_saving_memory_changes_neither_statistics_nor_loss(chat, pairs, monkeypatch):
    model, found = vlmprune.load(chat, device="cpu"), []
    for kept, images in ((1e9, 999), (0, 1)):
        monkeypatch.setattr("vlmprune.models.chat_calibration.KEPT_BYTES", kept)
        monkeypatch.setattr("vlmprune.models.chat_calibration.LOSS_IMAGES", images)
        context = Context(model, list(model.towers.values()), pairs, 4, Cache(None), "")
        terms = model.losses("language", context.batch(pairs))
        found.append((len(terms), sum(term.run() for term in terms), context.dense_moments()[model.layers[-1]].squares))
    assert [count for count, *_ in found] == [1, 5]
    torch.testing.assert_close(found[0][1:], found[1][1:], rtol=1e-5, atol=0)


def test_a_resumed_run_gives_the_same_weights(chat, pairs, tmp_path):
    whole, resumed = vlmprune.load(chat, device="cpu"), vlmprune.load(chat, device="cpu")
    prune(whole, "sparsegpt", pairs, cache=tmp_path)
    max((tmp_path / "weights").iterdir(), key=lambda path: path.stat().st_mtime_ns).unlink()
    prune(resumed, "sparsegpt", pairs, cache=tmp_path)
    assert all(torch.equal(a.weight, b.weight) for a, b in zip(whole.layers, resumed.layers, strict=True))


def test_a_saved_model_answers_in_plain_transformers_as_before(chat, captioned, pairs, tmp_path):
    before = vlmprune.load(chat, device="cpu")
    prune(before, "wanda", pairs, kinds=("mlp",))
    vlmprune.prune(chat, "wanda", tmp_path / "out", sparsity=0.5, calib=captioned, samples=5, layers=["mlp"])
    assert_answers_as(before, Plain(tmp_path / "out").answers(REQUESTS))
    assert {layer.kind for layer in before.layers if (layer.weight == 0).any()} == {"mlp"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_prunes_and_answers_as_the_cpu_does(chat, pairs):
    cpu, gpu = (vlmprune.load(chat, device=device) for device in ("cpu", "cuda"))
    assert len({tuple(reply.text for reply in model.answer(REQUESTS, SHORT)) for model in (cpu, gpu)}) == 1
    assert prune(gpu, "ecoflap", pairs).zeros == pytest.approx(prune(cpu, "ecoflap", pairs).zeros, rel=0.05)


def test_full_size_models_select_their_matrices(tmp_path):
    (tmp_path / "model.safetensors").touch()
    text = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28, "num_attention_heads": 12}
    text |= {"num_key_value_heads": 2, "vocab_size": 151936}
    config = transformers.Qwen2VLConfig(text_config=text, vision_config={"hidden_size": 1536}, tie_word_embeddings=True)
    config.save_pretrained(tmp_path)
    qwen = skeleton(locate(tmp_path))
    parameters = sum(parameter.numel() for parameter in qwen.model.parameters())
    assert round(parameters / 1e9, 2) == 2.21  # as the hub lists Qwen2-VL-2B
    mlp = sum(layer.weight.numel() for layer in qwen.layers if layer.kind == "mlp")
    assert mlp / 2 / parameters == pytest.approx(0.36, abs=0.005)  # what the paper's 50% comes to
    transformers.LlavaConfig().save_pretrained(tmp_path)  # LLaVA-1.5-7B
    assert [len(tower.blocks) for tower in skeleton(locate(tmp_path)).towers.values()] == [23, 32]
