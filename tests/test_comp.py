"""CoMP's parts, worked by hand."""

import math
import random
from collections import Counter
from itertools import product

import pytest
import tiny_chat
import torch
from conftest import picture
from hypothesis import given, settings, strategies

import vlmprune
from vlmprune.baselines.madtp import DynamicTokens
from vlmprune.methods.comp.importance import Inputs, Ranking, channel_scores, count, token_weights, weighted_squares
from vlmprune.methods.comp.modes import JointDrop
from vlmprune.methods.comp.scheduler import Scheduler
from vlmprune.models import tiny
from vlmprune.models.abilities import Decoding, Request
from vlmprune.models.encoding import Flow, Scored, attend
from vlmprune.models.learner import Example
from vlmprune.models.structure import Masks


def test_cip_weighs_the_class_token_1_and_the_others_by_their_share_of_the_scores():
    scored = Scored(torch.tensor([[0.1, 0.3, 0.9]]), torch.tensor([[True, True, False]]), first=1)
    assert token_weights(scored, cip=True)[0].tolist() == pytest.approx([1, 0.25, 0.75, 0])
    assert token_weights(scored._replace(first=0), cip=True)[0].tolist() == pytest.approx([0.25, 0.75, 0])
    assert token_weights(scored, cip=False)[0].tolist() == [1, 1, 1, 0]
    x, weight = torch.tensor([[[0.0, 1], [6, 0], [0, 4], [99, 99]]]), torch.tensor([[1.0, -3], [-3, 1]])
    cip, wanda = (channel_scores(weight, weighted_squares(x, token_weights(scored, on))) for on in (True, False))
    assert cip.tolist() == pytest.approx([2 * (36 / 4) ** 0.5, 2 * (1 + 16 * 3 / 4) ** 0.5])  # the second is ahead
    assert wanda.tolist() == pytest.approx([2 * 36**0.5, 2 * 17**0.5])  # the first is


def test_cit_keeps_a_token_order_that_masking_queries_and_keys_disturbs():
    """The second head is all but gone. Flattened, it gives every token 1/3, which hides what the first head says."""
    wanted = torch.tensor([[[0.5, 0.3, 0.2], [0.02, 0.3, 0.68], [0.02, 0.3, 0.68]], [[0.1, 0.1, 0.8]] * 3])
    query, key, mask = (wanted.log() * 3**0.5)[None], torch.eye(3).expand(1, 2, 3, 3), torch.tensor([1, 0.001])
    flow, faded = Flow(torch.zeros(1, 3, 1)), mask[:, None, None]
    with_cit = attend(query, key, key, flow, 0, mask).received[0]
    without = attend(query * faded, key * faded, key * faded, flow, 0).received[0]
    assert with_cit.tolist() == pytest.approx([0.54, 0.9, 1.56]) and with_cit.argsort().tolist() == [0, 1, 2]
    assert without.tolist() == pytest.approx([0.5 + 2 / 3, 1, 1 / 3 + 1.36], abs=1e-4)
    assert without.argsort().tolist() == [1, 0, 2]


def test_the_cost_update():
    scheduler = Scheduler("ab", "a")
    scheduler.record("a", 3, 2)  # the first is stored as it is
    assert scheduler.costs == {"a": pytest.approx(1.5)}
    scheduler.record("a", -1, 2)  # I = 1
    assert scheduler.costs["a"] == pytest.approx(0.4 * 1.5 + 0.6 * -0.5)
    scheduler.record("b", -2, 1)
    scheduler.record("b", 5, -1)  # the MACs rose: a negative cost is halved, and the stamp stays
    assert scheduler.costs["b"] == pytest.approx(-1) and scheduler.idle("b") == 1
    scheduler.record("a", 1, 1)  # I = 3
    assert scheduler.costs["a"] == pytest.approx(0.24 * 0.3 + 0.76)
    scheduler.record("a", 0, 0)
    assert scheduler.costs["a"] == pytest.approx(1.5 * 0.832)
    scheduler.stages += 10
    scheduler.record("b", 7, 1)  # too long ago to count
    assert scheduler.costs["b"] == pytest.approx(7)
    forgetful = Scheduler("a", "a", lambda_0=0)
    for lost in (3, 1):
        forgetful.record("a", lost, 1)
    assert forgetful.costs["a"] == pytest.approx(1)


def test_the_exploration_distribution():
    scheduler = Scheduler("abc", "b")
    assert scheduler.choose(random.Random(0)) == ("b", False)
    for mode in "bbbbbaaaaa":
        scheduler.record(mode, -(mode == "a"), 1)
    total = 1 + math.e + math.e**2  # I = 0, 5 and 10
    chances = {"a": 1 / total, "b": math.e / total, "c": math.e**2 / total}
    assert scheduler.exploration() == pytest.approx(chances)
    drawn = Counter(scheduler.choose(random.Random(seed)) for seed in range(5000))
    expected = {(mode, True): 0.2 * chance for mode, chance in chances.items()} | {("a", False): 0.8}
    assert {key: times / 5000 for key, times in drawn.items()} == pytest.approx(expected, abs=0.015)


def test_a_tie_goes_to_the_first_mode_and_one_that_is_stuck_twice_retires():
    scheduler, chosen = Scheduler("abc", "c", rho=0), []
    for _ in range(4):
        chosen.append(scheduler.choose(random.Random(0))[0])
        scheduler.record(chosen[-1], 0, chosen[-1] != "a", stuck=chosen[-1] == "a")
    assert chosen == [*"caab"] and list(scheduler.exploration()) == ["b", "c"]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=strategies.integers(0, 999), low=strategies.floats(0, 1), high=strategies.floats(0, 1))
def test_a_higher_ratio_removes_more_and_leaves_a_fifth_of_every_sublayer(compact_units, seed, low, high):
    dice = torch.Generator().manual_seed(seed)
    ranking = Ranking(compact_units, [torch.rand(count(each), generator=dice) for each in compact_units])
    for fewer, more in zip(*map(ranking.losers, sorted([low, high])), strict=True):
        assert (more | ~fewer).all() and more.float().mean() <= 0.8


@pytest.fixture(scope="module")
def compact_units():
    return vlmprune.load("compact-nlvr", device="cpu").units()


def test_a_decoders_few_huge_channels_do_not_put_its_heads_first(chat):
    units, dice = chat.units(), torch.Generator().manual_seed(0)
    scores = [torch.randn(count(each), generator=dice).exp() for each in units]
    scores[1][:2] = torch.tensor([1e4, 0])
    lost = Ranking(units, scores).losers(0.2)
    heads, channels = (torch.cat(lost[start::2]).float().mean() for start in (0, 1))
    assert heads < 0.4 and channels > 0.1 and lost[1][:2].tolist() == [False, True]


def half_masked(model):
    masks = Masks(model.units()).requires_grad_(False)
    for each, heads, channels in zip(masks.units, masks.heads, masks.dimensions, strict=True):
        (channels if each.kind == "mlp" else heads)[1::2] = 0
    return masks


@pytest.fixture
def chat(tmp_path, monkeypatch, request):
    sizes = {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2}
    monkeypatch.setattr(tiny, "DECODER", tiny.DECODER | sizes)
    return vlmprune.load(getattr(tiny_chat, getattr(request, "param", "llava"))(tmp_path / "chat"), device="cpu")


@torch.no_grad()
def test_under_cit_a_masked_model_drops_the_tokens_that_the_sliced_one_does(encoders, chat):
    encoder, images = vlmprune.load(encoders["vqa"], device="cpu"), [picture(seed, (32, 32)) for seed in range(3)]
    examples = [Example([image], "what is the big blue cat", ["red"]) for image in images]
    encoder.follow(DynamicTokens(name="madtp", codes=4, temperature=5))
    chat.follow(JointDrop(name="comp", keep=0.6, keep_text=0.6))
    for model in (encoder, chat):
        masks, losses = half_masked(model), []
        for cit in (True, False):
            with masks.applied(after_softmax=cit):
                losses.append(float(model.loss(examples)))
        model.slice(masks)
        assert losses[0] == pytest.approx(float(model.loss(examples)), abs=1e-5)
        assert model is chat or losses[1] != pytest.approx(losses[0], abs=1e-3)


@pytest.mark.parametrize("chat", ["llava", "smolvlm"], indirect=True)
@torch.no_grad()
def test_text_is_dropped_but_never_the_first_token_one_that_asks_or_a_reply(chat):
    talk = Example([picture(0, (32, 32))], "What is it?", ["A cat."], [("Why so?", "Just so.")])
    replies, lengths = sum(token >= 0 for token in chat._conversation(talk)[1]), []
    chat.follow(JointDrop(name="comp", keep=0, keep_text=0))
    chat.decoder.layers[-1].register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    assert chat.loss([talk]).isfinite() and lengths == [1 + 2 + replies]  # the first, and one that asks in each turn
    chat.loss([Example([], "No picture here.", ["None."])])
    assert lengths[1] == len(chat._conversation(Example([], "No picture here.", ["None."]))[0])


@torch.no_grad()
def test_a_chat_model_keeps_the_same_tokens_in_training_and_in_answering(chat):
    image, seen = picture(0, (32, 32)), []
    chat.follow(JointDrop(name="comp", keep=0.7, keep_text=0.8))
    chat.decoder.layers[-1].register_forward_pre_hook(lambda _, args: seen.append(args[0][0]))
    chat.image_rows().read([chat.prompt(chat.see(chat.pictures([image]))[0], "What is it?")])
    chat.loss([Example([image], "What is it?", ["A cat."])])
    torch.testing.assert_close(seen[0], seen[1][: len(seen[0])], atol=1e-4, rtol=0)


@torch.no_grad()
def test_padding_leaves_the_statistics_as_they_are(encoders):
    model = vlmprune.load(encoders["vqa"], device="cpu")
    model.follow(DynamicTokens(name="madtp", codes=4))
    short, long = (Example([picture(n, (32, 32))], "what is " * n, ["big " * n]) for n in (1, 4))
    found = []
    for batches in [[short, long]], [[short], [long]]:
        inputs = Inputs(model, model.units(), cip=True)
        with inputs.watching(inputs.units):
            list(map(model.loss, batches))
        inputs.end_step()
        found.append(inputs.sums)
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    assert found[0].count_nonzero() == len(found[0])


@pytest.mark.parametrize("chat", ["llava", "smolvlm"], indirect=True)
@torch.no_grad()
def test_questions_that_share_an_image_and_a_batch_lose_the_text_that_they_would_alone(chat):
    images, questions = [picture(0, (32, 32)), picture(1, (32, 32))], ["Why?", "What is it, over there?"]
    chat.follow(JointDrop(name="comp", keep=0.7, keep_text=0.6))
    replies = chat.answer([Request(image, questions) for image in images], Decoding(max_tokens=2), batch_size=4)
    for reply, (image, question) in zip(replies, product(images, questions), strict=True):
        (alone,) = chat.image_rows().read([chat.prompt(chat.see(chat.pictures([image]))[0], question)])
        torch.testing.assert_close(reply.state, alone, atol=1e-4, rtol=0)
