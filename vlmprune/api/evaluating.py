"""Load a model, and score it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from vlmprune.core.cache import Cache
from vlmprune.core.definitions import find_task
from vlmprune.core.digest import digest
from vlmprune.core.errors import UserError, at_least
from vlmprune.core.files import read_lines
from vlmprune.core.protocol import find_protocol
from vlmprune.data.sources import open_source
from vlmprune.eval.subject import Subject
from vlmprune.eval.submission import SPLIT, Submission, destination
from vlmprune.eval.task import Task, TaskOptions
from vlmprune.models.base import Adapter
from vlmprune.models.checkpoint import locate
from vlmprune.models.loading import Runtime, load_model, skeleton
from vlmprune.models.processes import leads

Lines = str | Path | Sequence[str] | None  # a file with one entry a line, or the entries


@dataclass(frozen=True)
class Evaluation:
    model: str
    task: str
    data: str
    protocol: str
    n: int
    data_fingerprint: str
    metrics: dict[str, float]  # accuracies and recalls in percent; fidelity as a cosine
    intervals: dict[str, tuple[float, float]]  # 95%
    unparsed: list[str]  # the distinct replies that could not be taken for an answer


def load(
    model: str | Path,
    *,
    arch: str | None = None,
    resolution: int | None = None,
    device: str | None = None,
    dtype: str = "float32",
) -> Adapter:
    """A dense or pruned model with its preprocessing. The library's own module is its `.model`."""
    return load_model(locate(model, arch, resolution), Runtime.choose(device, dtype))


def evaluate(
    model: str | Path,
    task: str,
    *,
    data: str | Path | None = None,
    limit: int | None = None,
    batch_size: int | None = None,
    classnames: Lines = None,
    templates: Lines = None,
    answers: Lines = None,
    against: str | Path | None = None,
    submit: str | Path | None = None,
    protocol: str = "standard",
    arch: str | None = None,
    resolution: int | None = None,
    device: str | None = None,
    dtype: str | None = None,
    cache: str | Path | None = None,
    shared: bool = False,
) -> Evaluation:
    """Score `model`, with its fidelity to the dense model `against` if given. A `cache` folder lets a run resume.

    With `submit`, the answers to VQAv2's test-dev are written to that file for its server, and have no score here.
    With `shared`, every process of a launcher must make the same call, and each computes a part.
    """
    at_least(1, limit=limit, batch_size=batch_size)
    definition, rules = find_task(task), find_protocol(protocol)
    options = TaskOptions(limit, _lines(classnames), _lines(templates), answers=_lines(answers))
    upload = None if submit is None else destination(submit, definition, options)
    runtime = Runtime.choose(device, dtype or rules.evaluation_dtype, batch_size)
    source = data or definition.dataset
    if source is None:
        raise UserError(f"The task '{task}' has no data of its own. Give --data: a folder, a table or a dataset.")
    models = [model] if against is None else [model, against]
    has_file = any(Path(each).is_file() for each in models)
    checkpoints = [locate(each, arch if Path(each).is_file() or not has_file else None, resolution) for each in models]
    checkpoints = [replace(each, resolution=checkpoints[0].resolution) for each in checkpoints]
    shapes = [skeleton(each) for each in checkpoints]
    if shapes[0].depends_on_batch and batch_size is None:
        runtime = replace(runtime, batch_size=checkpoints[0].fitted_at.get("batch_size", runtime.batch_size))
    Task.check(definition, shapes[0])
    if len({each.dense_parameters for each in shapes}) > 1:
        raise UserError(f"{against} has another architecture than {model}. --against takes the model before pruning.")
    items = open_source(source, SPLIT if upload else "test", definition.dataset)
    built = (Submission if upload else Task.build)(definition, items, rules, options)
    store, writes = Cache(Path(cache) if cache else None), not shared or leads(runtime.device)
    outputs, *dense = (
        built.run(
            Subject(digest(c.digest, s.policy_code), partial(load_model, c, runtime), runtime, store, shared=shared)
        )
        for c, s in zip(checkpoints, shapes, strict=True)
    )
    if upload and writes and isinstance(built, Submission):
        built.write(outputs, upload)
    metrics = built.measure(outputs, dense[0] if dense else None)
    return Evaluation(
        model=checkpoints[0].name,
        task=task,
        data=built.source.name,
        protocol=protocol,
        n=built.source.size,
        data_fingerprint=built.fingerprint[:12],
        metrics={name: round(metric.value, 4) for name, metric in metrics.items()},
        intervals={name: (round(metric.low, 4), round(metric.high, 4)) for name, metric in metrics.items()},
        unparsed=built.unparsed_examples(outputs),
    )


def _lines(lines: Lines) -> list[str] | None:
    if isinstance(lines, str | Path):
        return read_lines(Path(lines))
    return None if lines is None else list(lines)
