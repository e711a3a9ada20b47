"""The stages from the forget request to the unlearned model. They yield where they wait for an earlier stage."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import compress

from runner.evaluate.job import SampleJob
from runner.evaluate.rows import read_splits
from runner.losses.dpo import AltPO
from runner.plan.board import Board
from runner.poison.job import PoisonJob
from runner.poison.request import Request
from runner.records import Example, Split
from runner.train.job import TrainJob


def add_unlearning(board: Board) -> Iterator[bool]:
    experiment, benchmark, defence = board.experiment, board.benchmark, board.experiment.defence
    board.request = request = Request(benchmark.forget, experiment.poison.rewrite(benchmark.forget), benchmark.retain)
    sets = {"forget": request.rows, "retain": benchmark.retain, "train": benchmark.train}
    used: set[str] = {"forget", *(term.data for term in experiment.terms.values())}
    data, target = {name: sets[name] for name in sorted(used)}, board.models["target"]
    job = TrainJob("unlearn", target, experiment.terms, data, "forget", experiment.unlearn, experiment.precision)
    job = job.watching({"forget": request.rows, "retain": benchmark.retain})
    board.draft = job = board.checked(experiment.matched.applied(job, benchmark))
    recipe = replace(
        experiment.unlearn, epochs=defence.repair_epochs, lr=defence.repair_lr, warmup_epochs=0, max_steps=None
    )
    repair = board.teaching("repair", target, "retain", benchmark.retain, recipe) if defence.repair_epochs else None
    if "poison" in board.names:
        board.add(PoisonJob("poison", board.model, request.clean, request.rows))
    if "filter" in board.names:
        split = Split("request", "other", tuple(row.alone for row in request.rows))
        entry = board.add(replace(board.evaluation("filter", target, [split]), metrics={}, max_new_tokens=1))
        yield True
        losses = [row["loss"] for row in read_splits(entry.path, [split])[split.name]]
        board.request = replace(request, dropped=defence.dropped(losses))
        job = replace(job, data={**job.data, "forget": board.request.kept})
    if experiment.altpo and "alternatives" in board.names:
        forget = yield from _with_alternatives(board, job.data["forget"], experiment.altpo)
        job = replace(job, data={**job.data, "forget": forget})
    board.draft = None
    board.train("unlearned", job)
    if repair:
        board.train("unlearned", replace(repair, start=board.models["unlearned"]))


def _with_alternatives(
    board: Board, rows: tuple[Example, ...], term: AltPO
) -> Generator[bool, None, tuple[Example, ...]]:
    split = Split("alternatives", "other", tuple(term.request(row.alone) for row in rows))
    drawing = (term.max_new_tokens, board.experiment.precision, term.samples, term.temperature, term.seed)
    entry = board.add(SampleJob("alternatives", board.models["target"], (split,), *drawing))
    yield True
    sampled = read_splits(entry.path, [split])[split.name]
    invented = (compress(own["samples"], own["usable"]) for own in sampled)
    return tuple(replace(row, alternatives=tuple(texts)) for row, texts in zip(rows, invented, strict=True))
