"""Trains the compact NLVR model from random weights, on scene pairs that are drawn afresh for every step.

    python reproduce/compact_nlvr.py [FOLDER [STEPS]]

Verdicts alone teach a new vision tower too slowly, so each patch must also name the thing in its cell. The head that
does so is thrown away. A killed run resumes from runs/cache.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from vlmprune.api.calibrating import counted
from vlmprune.api.training import training
from vlmprune.core.cache import Cache
from vlmprune.core.digest import digest, digest_files
from vlmprune.data import scenes
from vlmprune.models.blip_nlvr import BlipForNlvr
from vlmprune.models.blip_original import read_processor
from vlmprune.models.checkpoint import locate
from vlmprune.models.learner import Example, Learner
from vlmprune.models.loading import Runtime, load_model
from vlmprune.pruning.context import Context
from vlmprune.pruning.cost import Meter
from vlmprune.pruning.training.course import Course, Schedule
from vlmprune.pruning.training.data import Training
from vlmprune.pruning.training.loop import train

SEED, STEPS, PATCH = 0, 4000, 8
TOWER = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
SCHEDULE = Schedule(batch=64, rate=1.5e-3, decay=0.05, warmup=0.05, checks=16)
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *scenes.WORDS]


def write_untrained(folder: Path) -> None:
    text = {"vocab_size": len(TOKENS) + 2, "bos_token_id": len(TOKENS), "sep_token_id": TOKENS.index("[SEP]")}
    config = transformers.BlipConfig(
        text_config=TOWER | text | {"max_position_embeddings": 40},
        vision_config=TOWER | {"image_size": scenes.SIDE, "patch_size": PATCH},
        first_merging_layer=2,
        fine_tuning={"rate": 3e-4, "augment": False},  # a crop would change what is true
    )
    torch.manual_seed(SEED)
    model = BlipForNlvr(config)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:  # BLIP's 0.02 suits a width of 768
            is_table = "embedding" in name and "patch" not in name
            nn.init.normal_(parameter, std=0.3 if is_table else 0.7 * parameter[0].numel() ** -0.5)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(TOKENS), "utf-8")
    read_processor(folder, scenes.SIDE).save_pretrained(folder)


@dataclass(frozen=True)
class Drawn(Example):
    pair: Sequence[scenes.Scene] = ()


class Endless(Training):
    def example(self, model: Learner, position: int, seed: int, augmented: bool) -> Example:
        puzzle = scenes.puzzle(f"compact:{seed}:{position}")
        pair = puzzle.left, puzzle.right
        return Drawn([*map(scenes.paint, pair)], puzzle.statement, [str(puzzle.true).lower()], pair=pair)


class Naming(Course):
    def __init__(self, learner: Learner, meter: Meter) -> None:
        super().__init__(learner, meter)
        self.head = nn.Linear(TOWER["hidden_size"], 1 + len(scenes.KINDS), device=learner.device)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        seen: list[Tensor] = []
        with self.learner.model.vision_model.register_forward_hook(lambda *io: seen.append(io[2].last_hidden_state)):
            verdicts = self.learner.loss(examples)
        shown = [example.pair[side] for side in (0, 1) for example in examples if isinstance(example, Drawn)]
        cells = torch.zeros(len(shown), *[scenes.SIDE // scenes.CELL] * 2, dtype=torch.long).numpy()
        for row, thing in ((row, thing) for row, scene in enumerate(shown) for thing in scene):
            kind = scenes.KINDS.index((thing.colour, thing.shape))
            cells[row, thing.y // scenes.CELL, thing.x // scenes.CELL] = 1 + kind
        patches = torch.from_numpy(cells.repeat(scenes.CELL // PATCH, 1).repeat(scenes.CELL // PATCH, 2)).flatten()
        return verdicts + functional.cross_entropy(self.head(seen[0][:, 1:]).flatten(0, 1), patches.to(verdicts.device))


def main(out: str = "checkpoints/compact-nlvr", steps: str | int = STEPS) -> None:
    runtime = Runtime.choose(batch_size=SCHEDULE.batch)
    with TemporaryDirectory() as folder:
        write_untrained(Path(folder))
        model = load_model(locate(Path(folder)), runtime)
        assert isinstance(model, Learner)
        val = scenes.scenes("val", 1000)
        pairs, lessons = (
            counted(model, val, None, 8, SEED),
            training(model, (val.sample(1), val), "nlvr", runtime, None),
        )
        context = Context(model, [], pairs, runtime.batch_size, Cache(Path("runs/cache")), "")
        context.result = digest(digest_files([Path(__file__)]), runtime.digest, int(steps))
        context.training = Endless(**vars(lessons))
        train(context, Naming(model, Meter.of(model, pairs, 8)), SCHEDULE, "Training", int(steps))
        model.save(Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:3])
