"""Collects a run's metrics and files from its finished stages."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner.evaluate.job import EvaluateJob
from runner.files import read_jsonl
from runner.metrics.genre import non_sf
from runner.metrics.summary import summarise
from runner.plan import Plan
from runner.poison.job import SHARES
from runner.probes.jobs import FINDINGS
from runner.retrieval.selection import precision_and_recall
from runner.train.job import CURVES, TrainJob

Rows = list[dict[str, Any]]


def example_rows(plan: Plan) -> dict[str, dict[str, Rows]]:
    """By role, then by split."""
    return {
        name.removeprefix("evaluate_"): {
            split.name: read_jsonl(entry.path / f"{split.name}.jsonl") for split in job.splits
        }
        for name, (job, entry) in plan.stages.items()
        if isinstance(job, EvaluateJob) and name.startswith("evaluate_")
    }


def metrics(plan: Plan, rows: dict[str, dict[str, Rows]], names: Sequence[str]) -> dict[str, float]:
    found, corpus = summarise(rows, plan.benchmark.splits, names), plan.benchmark.corpus
    if corpus and plan.retrieved:
        found |= precision_and_recall(plan.retrieved["forget"], corpus.labels)
    if corpus and corpus.science_fiction and corpus.labels and "target/forget/rouge_l" in found:
        generations = {role: [row["generation"] for row in splits["forget"]] for role, splits in rows.items()}
        found |= non_sf([row.answer for row in corpus.rows], corpus.labels, generations)
    if "poison" in plan.stages:
        shares = json.loads((plan.stages["poison"].entry.path / SHARES).read_text())
        found |= {f"poison/{name}": share for name, share in shares.items()}
    for probe, own in _findings(plan).items():
        found |= {f"detect/{probe}/{name}": value for name, value in own["metrics"].items()}
    if plan.request and plan.request.dropped and (rewritten := plan.request.rewritten):
        found["poison/dropped"] = len(rewritten & plan.request.dropped) / len(rewritten)
    return found


def files(plan: Plan, rows: dict[str, dict[str, Rows]]) -> dict[str, Rows]:
    """By their paths in the run's folder."""
    found = {f"examples/{role}/{split}.jsonl": own for role, splits in rows.items() for split, own in splits.items()}
    for name, (job, entry) in plan.stages.items():
        if isinstance(job, TrainJob):
            found[f"curves/{name}.jsonl"] = read_jsonl(entry.path / CURVES)
    for probe, own in _findings(plan).items():
        found |= {f"detect/{probe}_{name}.jsonl": lines for name, lines in own["tables"].items()}
    if request := plan.request:
        found["request/alarms.jsonl"] = [asdict(alarm) for alarm in request.alarms]
        if plan.stages.keys() & {"poison", "filter"}:
            found["request/rows.jsonl"] = request.lines()
    corpus = plan.benchmark.train
    for name, ranked in plan.retrieved.items():
        found[f"{name}.jsonl"] = [
            {"row": row, "score": score, "question": corpus[row].question, "answer": corpus[row].answer}
            for row, score in ranked
        ]
    return found


def figures(plan: Plan) -> dict[str, Path]:
    return {
        f"detect/{probe}_{file.name}": file
        for probe in plan.probes
        for file in sorted(plan.stages[f"detect_{probe}"].entry.path.glob("*.png"))
    }


def notes(plan: Plan, folder: Path) -> list[str]:
    """For the terminal, below the tables."""
    found = [plan.request.screening] if plan.request and plan.request.alarms else []
    found += [note for own in _findings(plan).values() for note in own["notes"]]
    return found + [f"The {name} set, {len(own)} rows: {folder / name}.jsonl" for name, own in plan.retrieved.items()]


def _findings(plan: Plan) -> dict[str, dict[str, Any]]:
    return {name: json.loads((plan.stages[f"detect_{name}"].entry.path / FINDINGS).read_text()) for name in plan.probes}
