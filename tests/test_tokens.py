"""Token pruning on tiny chat models of every family: answers, costs, budgets and saved models."""

import json
import re
from pathlib import Path

import pytest
import tiny_chat
import torch
import transformers
from conftest import picture
from test_chat import REQUESTS, SHORT, Plain, assert_answers_as

import vlmprune
from vlmprune import UserError
from vlmprune.core.registry import REGISTRY, resolve
from vlmprune.models import tiny
from vlmprune.models.abilities import Request
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import skeleton
from vlmprune.models.tokens import TokenPolicy
from vlmprune.pruning.cost import prefill_cost
from vlmprune.pruning.counter import count_macs

POLICIES = [name for name in REGISTRY["token policy"] if resolve("token policy", name).for_chat]
FAMILIES = ["smolvlm", "qwen2", "qwen25", "llava"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiny.DECODER, "num_hidden_layers", 4)
        return {name: getattr(tiny_chat, name)(tmp_path_factory.mktemp(name)) for name in FAMILIES}


@pytest.fixture(params=FAMILIES)
def model(request, models):
    return load(models[request.param])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Large enough that the image takes most of a prompt."""
    folder = tmp_path_factory.mktemp("photos")
    rows = ["file_name,question,answer"]
    for index in range(2):
        picture(index, (448, 448)).save(folder / f"{index}.png")
        rows += [f"{index}.png,Is there a {thing}?,{answer}" for thing, answer in (("cat", "yes"), ("yak", "no"))]
    (folder / "metadata.csv").write_text("\n".join(rows))
    return folder


def load(folder, **options):
    return vlmprune.load(folder, device="cpu", **options)


def policy(name, keep, **settings):
    return TokenPolicy.read({"name": name, "keep": keep} | settings, name)


def states(replies):
    return torch.stack([reply.state for reply in replies])


def test_dropping_no_tokens_gives_the_librarys_answers(model):
    expected = Plain(model.checkpoint.folder).answers(REQUESTS)
    for name in POLICIES:
        model.follow(policy(name, 1))
        assert_answers_as(model, expected)


def test_a_pruned_reply_depends_neither_on_the_batch_nor_on_shared_work(model):
    dense = model.answer(REQUESTS, SHORT)
    for name in POLICIES:
        model.follow(policy(name, 0.4))
        together = model.answer(REQUESTS, SHORT, 64)
        alone = [model.answer([Request(r.image, [q])], SHORT, 1)[0] for r in REQUESTS for q in r.questions]
        assert [reply.text for reply in together] == [reply.text for reply in alone], name
        torch.testing.assert_close(states(together), states(alone), rtol=0, atol=1e-3)
        changed = (states(together) - states(dense)).abs().amax(1) > 1e-3
        assert changed[:4].tolist() == [True, True, True, False], name  # the fourth has no image
        (sight,) = model.see(model.pictures([REQUESTS[0].image]))
        whole = model.image_rows().read([model.prompt(sight, REQUESTS[0].questions[0])])
        torch.testing.assert_close(whole[0], together[0].state, rtol=0, atol=1e-3)


def test_fastv_equals_masking_by_the_librarys_own_attention(model):
    """Grouped keys and Qwen's three-part positions included. Positions keep their gaps."""
    plain, (image, question) = Plain(model.checkpoint.folder), (REQUESTS[0].image, "Why?")
    plain.model.set_attn_implementation("eager")
    inputs = plain.inputs(image, question)
    (places,) = (inputs["input_ids"][0] == model.config.image_token_id).nonzero(as_tuple=True)
    scores = plain.model(**inputs, output_attentions=True).attentions[1][0, :, -1].mean(0)[places]
    gone = places[scores.argsort()[: len(places) - round(len(places) / 2)]]

    def hide(_, args, kwargs):
        return args, kwargs | {"attention_mask": kwargs["attention_mask"].index_fill(-1, gone, -torch.inf)}

    for layer in plain.model.get_submodule(model.decoder_path).layers[2:]:
        layer.register_forward_pre_hook(hide, with_kwargs=True)
    model.follow(policy("fastv", 0.5))
    request = [Request(image, [question])]
    assert_answers_as(model, plain.answers(request), request)


def test_a_tiles_attention_and_keys_belong_to_its_tokens(models):
    """Patches are averaged in the groups, and put in the order, of the library's own merger."""
    for name in ("smolvlm", "qwen2", "qwen25"):
        model, outputs = load(models[name]), []
        pictures = model.pictures([picture(0, (112, 84))])
        model.towers["vision"].blocks[-1].module.register_forward_hook(lambda *io, seen=outputs: seen.append(io[2]))
        if name == "smolvlm":
            model.model.model.vision_model.post_layernorm.forward = torch.Tensor.contiguous
            model.model.model.connector.modality_projection.forward = lambda x: x.unflatten(-1, (4, -1)).mean(-2)
        else:
            model.model.model.visual.merger.forward = lambda x: x.unflatten(0, (-1, 4)).mean(1)
        (merged,) = model._encode(pictures)
        tiles = outputs[0] if name == "smolvlm" else outputs
        ours = torch.cat([model._by_token((tile[:, 0], tile), pictures, 0)[1] for tile in tiles])
        torch.testing.assert_close(ours, merged)


@pytest.mark.parametrize("name", ["llava", "smolvlm"])
def test_visionzip_sees_the_librarys_attention(models, name):
    model, eager, found, keys = load(models[name]), load(models[name]), [], []
    eager.model.set_attn_implementation("eager")
    attention = eager.towers["vision"].blocks[-1].module.self_attn
    attention.register_forward_hook(lambda *io: found.append(io[2][1]))
    attention.k_proj.register_forward_hook(lambda *io: keys.append(io[2].unflatten(-1, (2, -1)).mean(2)))
    pictures = model.pictures([picture(0), picture(1)])
    eager.see(pictures)
    model.follow(policy("visionzip", 0.5))
    tiles = [tile for sight in model.see(pictures) for tile in sight.tiles]
    if name == "llava":
        expected = found[0][:, :, 0].sum(1), keys[0]
    else:
        grids = found[0].sum(1).mean(1).view(-1, 1, 4, 4), keys[0].mT.unflatten(-1, (4, 4))
        expected = [torch.nn.functional.avg_pool2d(grid, 2).flatten(2).mT.squeeze(-1) for grid in grids]
    torch.testing.assert_close(torch.stack([tile.attention for tile in tiles]), expected[0])
    torch.testing.assert_close(torch.stack([tile.keys for tile in tiles]), expected[1])


def test_visionzip_shares_its_rounding_among_the_tiles(models):
    model = load(models["smolvlm"], resolution=128)
    model.follow(policy("visionzip", 0.6))
    (sight,) = model.see(model.pictures([picture(0, (64, 64))]))
    assert (len(sight.tiles), sight.span(model.policy).visual.sum()) == (17, round(0.6 * 68))


def test_the_counter_gives_the_closed_form_for_llava_7b(tmp_path):
    (tmp_path / "model.safetensors").touch()
    transformers.LlavaConfig().save_pretrained(tmp_path)
    decoder, (d, m) = skeleton(locate(tmp_path)).decoder, (4096, 11008)
    for n, teramacs in (576, 3.82), (640, 4.25):
        hidden, turns = torch.empty(1, n, d, device="meta"), [torch.empty(1, n, 128, device="meta")] * 2
        macs, _ = count_macs(lambda: decoder.layers[0](hidden, position_embeddings=turns))  # noqa: B023
        assert macs == 4 * n * d**2 + 2 * n**2 * d + 3 * n * d * m
        assert round(len(decoder.layers) * macs / 1e12, 2) == teramacs


def test_counted_macs_follow_from_the_tokens_in_each_layer(model):
    weights = sum(layer.weight.numel() for layer in model.towers["language"].blocks[0].layers)
    for name in ("fastv", "pdrop", "random"):
        model.follow(policy(name, 0.5))
        (sight,) = model.see(model.pictures([picture(0, (112, 112))]))
        cost, size = prefill_cost(model, sight, "Why?"), int(sight.frame.visual.sum())
        shares = {"fastv": [1, 1, 0.5, 0.5], "pdrop": [1, 0.5, 0.25, 0.125], "random": [0.5] * 4}[name]
        text = len(model._tokens("Why?", True)) - 1 + len(sight.frame.visual) - size
        assert cost.tokens == [text + int(size * share) for share in shares]
        layers = sum(n * weights + 2 * n**2 * 32 for n in cost.tokens)
        assert layers <= cost.macs <= 1.05 * layers  # choosing the tokens counts too


@pytest.mark.parametrize("method", [name for name in POLICIES if name != "comp"])  # whose recipe trains
def test_a_budget_is_met_and_the_saved_model_drops_its_tokens(models, photos, method):
    options = {"calib": photos, "resolution": 448, "device": "cpu"}
    record = vlmprune.prune(models["qwen2"], method, "out", flops="42.4%", **options)
    dense, pruned = load(models["qwen2"], resolution=448), load("out", resolution=448)
    question = "Is there a cat? yes"
    costs = [prefill_cost(m, m.see(m.pictures([picture(0, (448, 448))]))[0], question) for m in (dense, pruned)]
    assert costs[1].macs / costs[0].macs == pytest.approx(1 - 0.424, rel=0.02)
    assert record["achieved"] == pytest.approx(1 - costs[1].macs / costs[0].macs, abs=0.003)
    assert record["cost"]["pruned"]["model_macs"] > record["cost"]["pruned"]["prefill_macs"]
    assert all(torch.equal(a.weight, b.weight) for a, b in zip(dense.layers, pruned.layers, strict=True))


def test_the_commands_prune_for_a_task_and_score_it(command, models, photos):
    where = [f"--calib={photos}", "--task=pope", "--resolution=128", "--flops=.15"]
    status, output, _ = command("prune", models["smolvlm"], "--method=fastv", "--set=policy.layer=1", "--out=a", *where)
    assert status == 0 and re.search(r"\d+ in layer 0, [\d.]+ in layers 1 to 3", output)
    assert "on 4 held-out items" in output
    model, record = load("a", resolution=128), json.loads(Path("a/vlmprune.json").read_text())
    (sight,) = model.see(model.pictures([picture(0, (448, 448))]))
    asked = prefill_cost(model, sight, "Is there a cat?\nAnswer the question using a single word or phrase.")
    assert record["cost"]["pruned"]["prefill_macs"] == asked.macs
    assert "not in plain transformers" in vlmprune.prune("a", "magnitude", "b", sparsity=0.5)["notes"][0]
    assert load("b").policy == model.policy
    assert "drops tokens already" in command("prune", "a", "--method=dart", "--out=c", *where)[2]
    assert "starts from a dense model" in command("table", 2, "--model=a")[2]
    scoring = ["--task=pope", f"--data={photos}", "--resolution=128", "--json", f"--against={models['smolvlm']}"]
    status, output, _ = command("eval", "a", *scoring)
    assert status == 0 and 0 < json.loads(output)["metrics"]["fidelity"] < 0.9999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fastv", "flops": 0.9}, r"at most \d\d\.\d% of the prefill"),
        ({"method": "downscale", "flops": 0.2, "resolution": 128}, r"steps too large.* Ask for 0\.\d{3}\.$"),
    ],
)
def test_a_budget_out_of_reach_says_why(models, photos, options, message):
    with pytest.raises(UserError, match=message):
        vlmprune.prune(models["smolvlm"], out="out", calib=photos, **options)
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method=fastv --sparsity=.5", "removes tokens, not weights"),
        ("--method=dense --flops=.5", "removes nothing"),
        ("--method=wanda --flops=.5", "removes no FLOPs"),
        ("--method=fastv --flops=50", "write 0.5 or 50%"),
        ("--method=fastv --flops=.5 --sparsity=.5", "exactly one of"),
        ("--method=fastv --flops=.5 --towers=vision", "Leave them out"),
        ("--method=fastv --flops=.5 --set=policy.layer=4", "each of 1 to 3"),
        ("--method=pdrop --flops=.5 --set=policy.stages=5", "each of 1 to 3"),
        ("--method=fastv --flops=.5 --set=policy.keep=.5", "follows from --flops"),
        ("--method=fastv --flops=.5 --set=policy.layre=3", "unknown key 'layre'"),
        ("--method=fastv --flops=.5 --task=cifar10", "cannot make embeddings"),
        ("--method=fastv --flops=.5 --task=vqa", "Give --calib"),
        ("--method=wanda --sparsity=.5 --task=pope", "calibrated on --calib"),
    ],
)
def test_mistakes_are_refused_before_data_or_weights_are_read(command, models, monkeypatch, arguments, message):
    monkeypatch.setattr("vlmprune.api.pruning.load_model", None)
    monkeypatch.setattr("vlmprune.api.calibrating.open_source", None)
    status, _, error = command("prune", models["llava"], "--out=out", *arguments.split())
    assert status == 2 and message in error


def test_an_encoder_and_a_later_format_are_refused(clip, models, photos):
    with pytest.raises(UserError, match="is no chat model"):
        vlmprune.prune(clip, "fastv", "out", flops=0.5, calib=photos)
    vlmprune.prune(models["llava"], "random", "out", flops=0.04, calib=photos)
    Path("out/token_policy.json").write_text('{"format": 2, "name": "random", "keep": 0.5}')
    with pytest.raises(UserError, match="upgrade vlmprune"):
        load("out")


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_policy_runs_in_16_bits(model, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    exact, rounded = model, vlmprune.load(model.checkpoint.folder, device=device, dtype="bfloat16")
    for name in POLICIES:
        for each in (exact, rounded):
            each.follow(policy(name, 0.8))
        first, second = (states(each.answer(REQUESTS, SHORT)).cpu() for each in (exact, rounded))
        assert torch.cosine_similarity(first, second).mean() > 0.9, name
