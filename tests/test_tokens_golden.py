"""The token pruners against the outputs of their authors' own code."""

from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

from vlmprune.baselines.dart import Dart, least_alike
from vlmprune.baselines.visionzip import zipped
from vlmprune.models.decoding import Span
from vlmprune.models.thinning import NO_TARGET, ThinnedRows
from vlmprune.models.tokens import Tile, TokenPolicy
from vlmprune.pruning.method import Method

SET_ORDER = {"select": [67, 70, 8, 74, 77, 78, 27, 28], "full": [35, 612, 272, 624, 178, 627, 629, 284]}


def golden(name):
    return load_file(Path(__file__).parent / "golden" / "token" / f"{name}.safetensors")


def close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def shipped(name, keep):
    return TokenPolicy.read(Method.read(name, "standard").describe()[0]["policy"] | {"keep": keep}, name)


def span(embeddings, visual=False):
    count = len(embeddings)
    return Span(embeddings, torch.arange(count), torch.full([count], visual), count)


@pytest.fixture
def llama():
    sizes = {"vocab_size": 8, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
    model = transformers.LlamaModel(transformers.LlamaConfig(**sizes, num_attention_heads=4, rms_norm_eps=1e-5))
    model.load_state_dict({k[6:]: v for k, v in golden("tiny_llama").items() if k.startswith("model.")})
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("in_pieces", [False, True], ids=["whole", "in pieces beside a longer row"])
@pytest.mark.parametrize(("name", "keep"), [("fastv", 0.25), ("pdrop", 0.5), ("dart", 20 / 64)])
def test_prefill_and_decoding(llama, name, keep, in_pieces, monkeypatch):
    inputs, expected, rising = golden("tiny_llama"), golden(name), Dart.pivots

    def in_set_order(*args):
        found = rising(*args)
        return torch.tensor(SET_ORDER["select"]) if found.tolist() == sorted(SET_ORDER["select"]) else found

    monkeypatch.setattr(Dart, "pivots", in_set_order)
    head, image, question = inputs["inputs_embeds"][0].split([5, 64, 11])
    rows = ThinnedRows.empty(llama, torch.device("cpu"), policy=shipped(name, keep))
    if in_pieces:
        torch.manual_seed(0)
        rows.extend([span(head)])
        rows = rows.pick([0, 0])
        rows.extend([span(torch.randn(71, 32), True), span(image, True)])
        state = rows.read([span(torch.randn(14, 32)), span(question)])[1]
        rows = rows.pick([1])
    else:
        (state,) = rows.read([Span.joined([span(head), span(image, True), span(question)])])
        assert [layer.keys.shape[2] for layer in rows.cache.layers] == expected["cache_lengths"].tolist()
    close(state, expected["prefill_hidden"][0, -1])
    for embedding, hidden in zip(inputs["decode_embeds"][0], expected["decode_hidden"][0], strict=True):
        close(rows.read([span(embedding[None])])[0], hidden)


def test_pdrops_rule_in_training(llama):
    """The vectors apply the first drop to the embeddings themselves, so layer 0 is made to pass them on."""
    expected, (embeddings,) = golden("pdrop"), golden("tiny_llama")["inputs_embeds"]
    forward, entering = llama.layers[0].forward, []
    llama.layers[0].forward = lambda hidden, **others: (forward(hidden, **others), hidden)[1]
    llama.layers[1].register_forward_pre_hook(lambda _, args: entering.append(args[0][0]))
    head, image, rest = embeddings.split([5, 64, 11])
    rows = ThinnedRows.empty(llama, torch.device("cpu"), policy=shipped("pdrop", 0.5))
    targets = expected["train.labels"].roll(-1, 1).clamp(min=NO_TARGET)
    _, wanted = rows.study([Span.joined([span(head), span(image, True), span(rest)])], targets)
    assert torch.equal(entering[0], embeddings[expected["train.source_index"]])
    assert wanted.tolist() == [label for label in expected["train.out_labels"][0].tolist() if label >= 0]
    assert rows.stages[0].ends == expected["train.out_position_ids"][0, -1] + 1


@pytest.mark.parametrize(("case", "start", "size", "count"), [("select", 5, 64, 20), ("full", 35, 576, 132)])
def test_darts_selection(case, start, size, count):
    data, image = golden("dart"), torch.arange(start, start + size)
    assert shipped("dart", 1).pivots(data[f"{case}.keys"][0], image, count).tolist() == sorted(SET_ORDER[case])
    kept = least_alike(data[f"{case}.normed_hidden"][0], image, torch.tensor(SET_ORDER[case]), count)
    assert kept.tolist() == data[f"{case}.kept"].tolist()


@pytest.mark.parametrize(("dominant", "contextual"), [(14, 4), (6, 10)])
def test_visionzip(dominant, contextual):
    data, case = golden("visionzip"), f"d{dominant}_c{contextual}"
    for image in range(2):
        tile = Tile(data["hidden"][image], 0, True, data["cls_attention"][image].sum(0), data["keys"][image].mean(0))
        tokens, sources = zipped(tile, dominant, contextual)
        assert sources[:dominant].tolist() == sorted(data[f"{case}.dominant_index"][image].tolist())
        close(tokens, data[f"{case}.tokens"][image])
        policy = TokenPolicy.read({"name": "visionzip", "contextual": contextual / len(tokens)}, case)
        close(policy.model_copy(update={"keep": len(tokens) / 64}).reduce(tile)[0], tokens)
