"""BLIP's adapters against plain transformers, given one unpadded input at a time."""

import json
import shutil
from collections import Counter, defaultdict

import pytest
import tiny_blip
import torch
import transformers
from conftest import ONE_SHOT, picture
from tiny_blip import DEC, ENC, SEP

import vlmprune
from vlmprune import UserError
from vlmprune.core.budget import parse_sparsity
from vlmprune.core.cache import Cache
from vlmprune.core.protocol import STANDARD
from vlmprune.data.calibration import draw
from vlmprune.data.sources import open_source
from vlmprune.models import blip_decoding
from vlmprune.models.abilities import Decoding, Request
from vlmprune.models.base import Batch
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import Runtime, skeleton
from vlmprune.pruning.context import Context
from vlmprune.pruning.method import Job, Method, Pruner
from vlmprune.pruning.walk import Stream

KINDS = ["retrieval", "captioning", "vqa"]
IMAGES = [picture(seed) for seed in range(5)]
TEXTS = ["how many big big red dog is this?", "what?", "is this blue?", "two cat"]
REQUESTS = [Request(image, TEXTS[: 4 - index]) for index, image in enumerate(IMAGES)]
CANDIDATES = ["dog j", "dog", "how", "is", "two cat", "red", "yes", "no", "big blue dog", "picture", "green", "of"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: getattr(tiny_blip, kind)(tmp_path_factory.mktemp(kind)) for kind in KINDS}


@pytest.fixture
def pairs(captioned):
    return draw(open_source(captioned), 6, 0, STANDARD)


def load(model, **more):
    return vlmprune.load(model, device="cpu", **more)


class Plain:
    """A folder as transformers alone loads it. Pillow resizes, as in the original."""

    def __init__(self, folder, side=32):
        architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
        self.model, report = getattr(transformers, architecture).from_pretrained(folder, output_loading_info=True)
        assert not any(report.values())
        self.model.requires_grad_(False)
        self.processor, self.side = transformers.AutoProcessor.from_pretrained(folder), side

    def pixels(self, image):
        resized = image.resize((self.side, self.side))
        return self.processor.image_processor(resized, do_resize=False, return_tensors="pt").pixel_values

    def ids(self, text, first=None):
        ids = self.processor.tokenizer(text, return_tensors="pt").input_ids
        ids[0, 0] = first or ids[0, 0]
        return ids

    def score(self, image, text, matching):
        ids = self.ids(text, ENC if matching else None)
        return self.model(ids, self.pixels(image), matching, interpolate_pos_encoding=True).itm_score[0, -1]

    def caption(self, image):
        ids = self.model.generate(self.pixels(image), self.ids("a picture of"), min_length=5, max_length=20)
        return self.spell(ids)[len("a picture of ") :].strip()

    def answer(self, image, question):
        return self.spell(self.model.generate(self.ids(question, ENC), self.pixels(image), max_length=10))

    def spell(self, ids):
        return self.processor.decode(ids[0, 1:], skip_special_tokens=True, clean_up_tokenization_spaces=True)

    def rank(self, image, question, shortlist):
        decoder, seen = self.model.text_decoder, self.model.vision_model(self.pixels(image))[0]
        read = self.model.text_encoder(self.ids(question, ENC), encoder_hidden_states=seen)[0]
        first = decoder(torch.tensor([[DEC]]), encoder_hidden_states=read).logits[0, 0]
        ids = {text: self.ids(text, DEC) for text in CANDIDATES}
        decoder.label_smoothing = 0.1
        return min(
            sorted(CANDIDATES, key=lambda text: -first[ids[text][0, 1]])[:shortlist],
            key=lambda text: decoder(ids[text], encoder_hidden_states=read, labels=ids[text], reduction="none").loss,
        )


def assert_same_outputs(model, plain, kind):
    """Greedy, since transformers' beam search weighs lengths in its own way."""
    model.beams = 1
    if kind == "retrieval":
        cosines, logits = (torch.tensor([[plain.score(i, t, m) for t in TEXTS] for i in IMAGES]) for m in (False, True))
        torch.testing.assert_close(model.embed_images(IMAGES) @ model.embed_texts(TEXTS).T, cosines)
        torch.testing.assert_close(torch.stack([model.match(model.resize(i), TEXTS, 3) for i in IMAGES]), logits)
    elif kind == "captioning":
        assert [reply.text for reply in model.caption(IMAGES)] == [plain.caption(image) for image in IMAGES]
    else:
        expected = [plain.answer(request.image, text) for request in REQUESTS for text in request.questions]
        assert [reply.text for reply in model.answer(REQUESTS, Decoding())] == expected


def pruned(model, method, pairs, ratio=0.5, towers=None, **more):
    recipe, runtime = Method.read(method, "standard", None), Runtime(model.device, "float32", 4)
    job = Job(model.checkpoint, runtime, recipe, parse_sparsity(ratio), towers or tuple(model.towers), pairs, **more)
    job.check(skeleton(model.checkpoint))
    return Pruner(model, Cache(None)).run(job)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("sequential", [False, True])
def test_statistics_equal_those_of_plain_unpadded_passes(folders, pairs, kind, sequential):
    plain, seen = Plain(folders[kind]), defaultdict(list)
    for name, module in plain.model.named_modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, args, name=name: seen[name].append(args[0][0]))
    for image, text in zip(pairs.images(32), pairs.texts, strict=True):
        states, start, last = plain.model.vision_model(plain.pixels(image))[0], *text.rsplit(" ", 1)
        if kind == "retrieval":
            plain.model.text_encoder(plain.ids(text, ENC), encoder_hidden_states=states)
            plain.model.text_encoder(plain.ids(text))
        elif kind == "captioning":
            plain.model.text_decoder(plain.ids(f"a picture of {text}", DEC), encoder_hidden_states=states)
        else:
            states = plain.model.text_encoder(plain.ids(f"{start} what?", ENC), encoder_hidden_states=states)[0]
            for answer in (last, text):
                plain.model.text_decoder(plain.ids(answer, DEC), encoder_hidden_states=states)
    model = load(folders[kind])
    names = {module: name for name, module in model.model.named_modules()}
    context = Context(model, list(model.towers.values()), pairs, 4, Cache(None), "")
    found = {layer: s for block in context.walk(sequential=sequential, gram=True) for layer, s in block.items()}
    blocks = [module for name, module in model.model.named_modules() if name in seen and ".encoder." in name]
    assert sum(layer.weight.numel() for layer in found) == sum(module.weight.numel() for module in blocks)
    for layer, statistics in found.items():
        x = torch.cat(seen[layer.name if layer.name in seen else names[layer.reader]])
        assert statistics.tokens == len(x), layer.name
        torch.testing.assert_close(statistics.upper_gram.triu(), (x.T @ x).triu(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_padding_counts_only_on_request_and_changes_no_loss(folders, pairs, kind):
    model = load(folders[kind])
    last = list(model.towers.values())[-1]
    context = Context(model, [last], pairs, 4, Cache(None), "")
    for layer, statistics in next(context.dense(padded=True)).items():
        assert statistics.tokens / statistics.samples == (17 if layer.reads_context and kind != "vqa" else 30)
    losses = []
    for tower in model.towers.values():
        for padded in (False, True):
            terms = [Stream(tower, feed) for feed in model.losses(tower.name, context.batch(pairs, padded))]
            for term in terms:
                term.advance()
            losses.append(sum(term.finish() for term in terms))
    assert losses[0].dtype == torch.float64
    assert [float(loss) for loss in losses] == pytest.approx([float(losses[0])] * len(losses), rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_every_matrix_moves_its_towers_loss(folders, kind):
    model = load(folders[kind])
    for tower in model.towers.values():
        terms = model.losses(tower.name, Batch(IMAGES[:4], TEXTS))
        before = sum(term.run() for term in terms)
        for layer in tower.layers:
            layer.weight.neg_()
            assert abs(sum(term.run() for term in terms) - before) > 1e-5, layer.name
            layer.weight.neg_()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ONE_SHOT)
def test_every_method_meets_its_budget(folders, pairs, kind, method):
    assert pruned(load(folders[kind]), method, pairs).sparsity == pytest.approx(0.5, abs=0.02)


def test_pruning_can_be_narrowed(folders, pairs):
    model = load(folders["vqa"])
    pruned(model, "wanda", pairs, towers=("decoder",), kinds=("cross-attention",))
    for layer in model.layers:
        assert bool((layer.weight == 0).any()) == ("text_decoder" in layer.name and "crossattention" in layer.name)
    assert all(list(load(folder).feeds(Batch(IMAGES, None))) == ["vision"] for folder in folders.values())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("original", [False, True])
def test_a_saved_model_answers_in_plain_transformers_as_before(folders, captioned, pairs, tmp_path, kind, original):
    source, arch = (tiny_blip.original(tmp_path / "in"), f"blip-{kind}") if original else (folders[kind], None)
    model = load(source, arch=arch)
    pruned(model, "sparsegpt", pairs)
    options = {"calib": captioned, "samples": 6, "batch_size": 4, "device": "cpu"}
    vlmprune.prune(source, "sparsegpt", tmp_path / "out", sparsity=0.5, arch=arch, **options)
    assert_same_outputs(model, Plain(tmp_path / "out"), kind)


@pytest.mark.parametrize(("kind", "candidates"), [("captioning", None), ("vqa", None), ("vqa", CANDIDATES)])
def test_batch_size_changes_no_reply_of_a_pruned_model(folders, kind, candidates):
    model = load(folders[kind])
    pruned(model, "magnitude", None, 0.1)

    def replies(size):
        return (
            model.answer(REQUESTS, Decoding(candidates=candidates), size)
            if kind == "vqa"
            else model.caption(IMAGES, size)
        )

    alone = replies(1)
    assert len({reply.text for reply in alone}) > 1
    for batched in map(replies, (3, 64)):
        assert [reply.text for reply in batched] == [reply.text for reply in alone]
        torch.testing.assert_close([reply.state for reply in batched], [reply.state for reply in alone])


@pytest.mark.parametrize("shortlist", [2, 128])
def test_ranking_equals_scoring_the_whole_shortlist(folders, monkeypatch, shortlist):
    monkeypatch.setattr(blip_decoding, "SHORTLIST", shortlist)
    monkeypatch.setattr(blip_decoding, "RANKED_AT_ONCE", 1)
    plain = Plain(folders["vqa"])
    expected = [plain.rank(request.image, text, shortlist) for request in REQUESTS for text in request.questions]
    assert [reply.text for reply in load(folders["vqa"]).answer(REQUESTS, Decoding(candidates=CANDIDATES))] == expected


def test_a_state_is_what_the_first_token_is_read_from(folders):
    model, plain = load(folders["captioning"]), Plain(folders["captioning"])
    logits = plain.model(plain.pixels(IMAGES[0]), plain.ids("a picture of", DEC)[:, :-1]).logits[0, -1]
    torch.testing.assert_close(plain.model.text_decoder.cls(model.caption(IMAGES)[0].state), logits)


@pytest.mark.parametrize("kind", ["retrieval", "vqa"])
def test_an_image_is_encoded_and_projected_once(folders, kind):
    model, rows = load(folders[kind]), Counter()
    for name in ("vision_model.encoder.layers.0", "text_encoder.encoder.layer.1.crossattention.self.value"):
        model.model.get_submodule(name).register_forward_pre_hook(lambda m, args: rows.update({m: len(args[0])}))
    if kind == "vqa":
        model.answer(REQUESTS[:1], Decoding(), 2)
    else:
        model.match(model.resize(IMAGES[0]), TEXTS, 2)
    assert list(rows.values()) == [1, 1]


def test_half_precision_runs(folders):
    exact, rough = (load(folders["vqa"], dtype=dtype) for dtype in ("float32", "bfloat16"))
    for decoding in (Decoding(), Decoding(candidates=CANDIDATES)):
        states = [torch.stack([reply.state for reply in m.answer(REQUESTS, decoding)]) for m in (exact, rough)]
        assert 0 < (states[0] - states[1]).abs().mean() < 0.1


def test_another_resolution_interpolates_and_is_not_saved(folders, tmp_path):
    model = load(folders["retrieval"], resolution=48)
    model.save(tmp_path / "out")
    plain = Plain(tmp_path / "out", side=48)
    assert_same_outputs(model, plain, "retrieval")
    assert model.towers["vision"].tokens == 37
    assert plain.model.config.vision_config.image_size == plain.processor.image_processor.size["height"] == 32
    with pytest.raises(UserError, match="multiple"):
        load(folders["retrieval"], resolution=50)


def test_mistakes_are_named(folders, tmp_path):
    model = load(folders["vqa"])
    with pytest.raises(UserError, match="about an image"):
        model.answer([Request(None, TEXTS)], Decoding())
    with pytest.raises(UserError, match="empty"):
        model.answer(REQUESTS, Decoding(candidates=[]))
    config = shutil.copytree(folders["vqa"], tmp_path / "copy") / "config.json"
    config.write_text(config.read_text().replace("BlipForQuestionAnswering", "BlipModel"))
    with pytest.raises(UserError, match="BlipForImageTextRetrieval"):
        load(config.parent)


def test_an_original_file_gives_its_configuration(tmp_path):
    config = locate(tiny_blip.original(tmp_path), "blip-retrieval").config
    assert config["vision_config"]["layer_norm_eps"] == 1e-6
    assert torch.tensor(-config["logit_scale_init_value"]).exp() == pytest.approx(0.05)
    assert (config["text_config"]["bos_token_id"], config["text_config"]["sep_token_id"]) == (DEC, SEP)


def test_towers_that_a_file_ties_are_pruned_apart(tmp_path):
    model = load(tiny_blip.original(tmp_path), arch="blip-vqa")
    pruned(model, "magnitude", None, towers=("text",))
    assert all(layer.weight.all() for layer in model.towers["decoder"].layers)


def test_faulty_original_files_are_named(tmp_path):
    file = tiny_blip.original(tmp_path)
    state = torch.load(file)["model"]

    def without(*parts):
        return {"model": {key: value for key, value in state.items() if not any(part in key for part in parts)}}

    for saved, arch, message in [
        ({"model": state}, "blip-nlvr", "blip-vqa"),
        (without("itm_head"), "blip-captioning", "Use --arch blip-vqa"),
        (without("visual_encoder"), "blip-vqa", "saved by BLIP or LAVIS"),
        (without("pos_embed"), "blip-vqa", "lacks the weight"),
        (without("1.crossattention"), "blip-retrieval", "lacks 10 weights"),
        ({"model": state, "extra": tmp_path}, "blip-vqa", "could run code"),
        ([1, 2], "blip-vqa", "Cannot load"),
    ]:
        torch.save(saved, file)
        with pytest.raises(UserError, match=message):
            load(file, arch=arch)
    torch.save(state, file, _use_new_zipfile_serialization=False)
    assert load(file, arch="blip-vqa").image_size == 32
    (tmp_path / "vocab.txt").write_text("[PAD]\n[SEP]\n")
    with pytest.raises(UserError, match="Put its own vocab"):
        load(file, arch="blip-vqa")
