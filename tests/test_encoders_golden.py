"""UPop, MADTP and the NLVR2 encoder against the outputs of their authors' own code."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from test_tokens_golden import close, golden
from transformers.models.blip.modeling_blip import BlipEncoderLayer

from vlmprune.baselines import madtp, upop
from vlmprune.models.blip_attention import Memory
from vlmprune.models.blip_base import VIT
from vlmprune.models.blip_nlvr import BlipForNlvr
from vlmprune.models.encoding import Flow, Place, run_block
from vlmprune.models.pretrained import sublayers
from vlmprune.models.structure import find_units


def weights(data):
    return {key[2:]: value for key, value in data.items() if key.startswith("w.") and "position_ids" not in key}


@pytest.mark.parametrize(
    ("case", "target", "reached"), [("early", 0.5, 0.1), ("mid", 0.5, 0.3), ("final", 0.5, 0.5), ("extreme", 0.9, 0.9)]
)
def test_upops_masks(case, target, reached):
    data = golden("upop")
    gradient = torch.cat([data["grad_attn"].flatten(), data["grad_ffn"].flatten()])
    attention = torch.arange(len(gradient)) < data["grad_attn"].numel()
    z, cost = upop.standardise(gradient, attention), torch.where(attention, 36.0, 1.0)
    lost = upop.losers(z, cost, reached * cost.sum()) & ~upop.lowest_of_each(z, [8] * 8 + [96] * 4)
    expected = torch.cat([data[f"{case}.mask_attn"].flatten(), data[f"{case}.mask_ffn"].flatten()])
    close(1 - lost * reached / target, expected)


def test_upops_schedule():
    assert [upop.progress(step, 6) for step in (1, 2, 5)] == [pytest.approx(0.5), pytest.approx(0.5**0.5), 1]


@pytest.mark.parametrize("temperature", [1, 5, 20])
def test_madtps_block(temperature):
    data, case, seen = golden("madtp"), f"T{temperature}", []
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "layer_norm_eps": 1e-6}
    block = BlipEncoderLayer(transformers.BlipVisionConfig(**sizes))
    names = {"attn.proj": "attn.projection", "attn": "self_attn", "norm": "layer_norm"}
    state = weights(data)
    for theirs, ours in names.items():
        state = {key.replace(theirs, ours): value for key, value in state.items()}
    block.load_state_dict(state)
    units = find_units(torch.nn.ModuleDict({"all": torch.nn.ModuleList([block])}), "vision", "all", sublayers(VIT))[0]
    policy = madtp.DynamicTokens(name="madtp", temperature=temperature)
    place = Place("vision", 0, 1, SimpleNamespace(codes=data["codebook"], maps=None))

    def thin(attended):
        seen.extend([attended, policy.thin(attended)])
        return seen[-1]

    def run(x):
        return run_block(block, units, Flow(x), place=place, thin=thin, memory=None)

    out, real = run(data["x"]), torch.ones(3, 36, dtype=torch.bool)
    scores = madtp.importance(seen[0].attention, 1, data["codebook_logits"], real)
    threshold = madtp.threshold(scores, data["codebook_logits"], real, temperature)
    close(scores, data["score"])
    close(threshold, data[f"{case}.threshold"])
    assert (scores > threshold[:, None]).sum(1).tolist() == data[f"{case}.above"].tolist()
    close(out.summary, data["codebook_features"])
    close(seen[1].hidden[:, -1], data[f"{case}.merged"])
    expected, rising = data[f"{case}.block_out"].clone(), data[f"{case}.kept_index"].argsort(1)
    expected[:, 1:-1] = expected[:, 1:-1].take_along_dim(rising[..., None], 1)
    close(out.hidden, expected)
    assert [run(x[None]).hidden.shape[1] for x in data["x"]] == data[f"{case}.length_alone"].tolist()


def test_the_nlvr_text_encoder():
    data = golden("nlvr_text_encoder")
    tower = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 7}
    text = tower | {"vocab_size": 20, "max_position_embeddings": 12, "layer_norm_eps": 1e-12}
    encoder = BlipForNlvr(transformers.BlipConfig(text_config=text, vision_config=tower)).eval().text_encoder
    encoder.load_state_dict(weights(data))
    images = Memory(data["image0"]), Memory(data["image1"])
    close(encoder(data["input_ids"], data["attention_mask"], encoder_hidden_states=images)[0], data["hidden"])
