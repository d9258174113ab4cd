"""The counter on full-size configurations, against the figures that the papers print."""

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import skeleton
from vlmprune.pruning.counter import count_macs

LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
CLIP_TEXT = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}


def blip(architecture, side=384):
    text = {"num_attention_heads": 12}
    return transformers.BlipConfig(text_config=text, vision_config={"image_size": side}, architectures=[architecture])


def clip():
    vision = LARGE | {"image_size": 336, "patch_size": 14}
    return transformers.CLIPConfig(text_config=CLIP_TEXT, vision_config=vision, projection_dim=768)


def shapes(config, folder):
    (folder / "model.safetensors").touch()
    config.save_pretrained(folder)
    return skeleton(locate(folder))


@pytest.mark.parametrize(
    ("config", "images", "printed"),
    [
        (blip("BlipForNlvr"), 2, "132.54"),
        (blip("BlipForConditionalGeneration"), 1, "65.7"),
        (blip("BlipForImageTextRetrieval"), 1, "153.2"),
        (clip(), 1, "395.7"),
        (blip("BlipForQuestionAnswering", 480), 1, "186.1"),
    ],
    ids=["NLVR2", "captions", "BLIP retrieval", "CLIP retrieval", "VQA"],
)
def test_the_papers_gflops_come_from_tracing(config, images, printed, tmp_path):
    model = shapes(config, tmp_path)
    pixels = torch.empty(images, 3, model.image_size, model.image_size, device="meta")
    macs, _ = count_macs(lambda: model.traced_pass(pixels), norms=True)
    assert f"{macs / 1e9:.{len(printed.partition('.')[2])}f}" == printed, macs


def test_the_nlvr_model_has_the_originals_parameters(tmp_path):
    assert round(shapes(blip("BlipForNlvr"), tmp_path).parameter_count / 1e6, 1) == 259.4


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_count_equals_pytorchs_own(mode):
    with mode():
        x, layer = torch.ones(2, 3, 5, 8), torch.nn.Linear(8, 4)

        def run():
            return torch.einsum("bhij,bhkj->bhik", layer(x), x[..., :4]) @ x

        with FlopCounterMode(display=False) as theirs:
            run()
        assert 2 * count_macs(run)[0] == theirs.get_total_flops() == 2 * 30 * (32 + 20 + 40)
