"""Trains the compact NLVR model from random weights, on scene pairs that are drawn afresh for every step.

    python reproduce/compact_nlvr.py [FOLDER [STEPS]]

From verdicts alone a new model stays at chance, so each patch must also name the thing in its cell, and each colour or
shape word must count what it describes in each image. The heads that do so are thrown away. A killed run resumes.
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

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

SEED, STEPS, PATCH = 0, 2400, 8
MOST, UNSCORED = 3, -100  # the highest count, and what cross_entropy skips
TOWER = {"hidden_size": 48, "intermediate_size": 192, "num_hidden_layers": 4, "num_attention_heads": 4}
VISION_LAYERS = 12  # MADTP about halves the tokens in a layer at most, so it needs depth to remove most MACs
SCHEDULE = Schedule(batch=64, rate=1e-3, decay=0.05, warmup=0.05, checks=12)
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *scenes.WORDS]


def write_untrained(folder: Path) -> None:
    text = {"vocab_size": len(TOKENS) + 2, "bos_token_id": len(TOKENS), "sep_token_id": TOKENS.index("[SEP]")}
    config = transformers.BlipConfig(
        text_config=TOWER | text | {"max_position_embeddings": 40},
        vision_config=TOWER | {"image_size": scenes.SIDE, "patch_size": PATCH, "num_hidden_layers": VISION_LAYERS},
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


class Helped(Course):
    def __init__(self, learner: Learner, meter: Meter) -> None:
        super().__init__(learner, meter)
        self.names = nn.Linear(TOWER["hidden_size"], 1 + len(scenes.KINDS), device=learner.device)
        self.counts = nn.Linear(TOWER["hidden_size"], 2 * (MOST + 1), device=learner.device)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        model, states, drawn = self.learner.model, [], [each for each in examples if isinstance(each, Drawn)]
        with ExitStack() as hooks:
            for tower in (model.vision_model, model.text_encoder):
                hooks.enter_context(tower.register_forward_hook(lambda *io: states.append(io[2].last_hidden_state)))
            verdicts = self.learner.loss(examples)
        patches, words = (each[:, 1:] for each in states)
        names = torch.tensor([patch_names(each.pair[side]) for side in (0, 1) for each in drawn])
        counts = pad_sequence([torch.tensor(word_counts(each)) for each in drawn], True, UNSCORED)
        counted = self.counts(words[:, : counts.shape[1]])
        return (
            verdicts
            + functional.cross_entropy(self.names(patches).flatten(0, 1), names.flatten().to(verdicts.device))
            + functional.cross_entropy(counted.view(-1, MOST + 1), counts.flatten().to(verdicts.device))
        )


def patch_names(scene: scenes.Scene) -> list[int]:
    kinds = {(t.y // scenes.CELL, t.x // scenes.CELL): 1 + scenes.KINDS.index((t.colour, t.shape)) for t in scene}
    cells = [corner // scenes.CELL for corner in range(0, scenes.SIDE, PATCH)]
    return [kinds.get(cell, 0) for cell in product(cells, cells)]


def word_counts(example: Drawn) -> list[list[int]]:
    def count(scene: scenes.Scene, before: str, word: str) -> int:
        found = sum(word == thing.colour or (before, word) == (thing.colour, thing.shape) for thing in scene)
        return min(found, MOST) if word in (*scenes.COLOURS, *scenes.SHAPES) else UNSCORED

    return [[count(scene, *words) for scene in example.pair] for words in pairwise(["", *example.text.split()])]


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
        train(context, Helped(model, Meter.of(model, pairs, 8)), SCHEDULE, "Training", int(steps))
        model.save(Path(out))


if __name__ == "__main__":
    main(*sys.argv[1:3])
