"""Collects a run's metrics and files from its finished stages."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from runner.attacks.attack import attacked
from runner.attacks.relearn import HELD_OUT
from runner.evaluate.harness import SCORES, HarnessJob
from runner.evaluate.job import EvaluateJob, SampleJob
from runner.evaluate.rows import read_splits
from runner.files import read_jsonl
from runner.keys import digest
from runner.metrics.genre import non_sf
from runner.metrics.membership import REFERENCE, add_reference_scores
from runner.metrics.summary import summarise
from runner.open_unlearning import layout
from runner.open_unlearning.reading import Rows
from runner.open_unlearning.writing import tofu_eval
from runner.plan import Plan
from runner.poison.job import SHARES
from runner.probes.jobs import FINDINGS
from runner.report.cautions import cautions
from runner.retrieval.selection import precision_and_recall
from runner.train.job import CURVES, VALIDATION, TrainJob


def example_rows(plan: Plan) -> dict[str, dict[str, Rows]]:
    """By role, then by split."""
    rows: dict[str, dict[str, Rows]] = {}
    for name, job in _questionings(plan).items():
        rows.setdefault(name.partition("_")[2], {}).update(read_splits(plan.stages[name].entry.path, job.splits))
    if plan.logged and rows:
        rows["retained"] = plan.logged
    reference = rows.get("retained", {})
    if stage := plan.stages.get("reference"):
        reference = read_splits(stage.entry.path, [split for split in plan.benchmark.splits if split.membership])
    for own in rows.values():
        if own is not reference:
            add_reference_scores(own, reference)
    return rows


def metrics(plan: Plan, rows: dict[str, dict[str, Rows]]) -> dict[str, float]:
    jobs, corpus = _questionings(plan).values(), plan.benchmark.corpus
    # The benchmark's own come last, because an attack may have cut a split down.
    splits = {split.name: split for own in (*(job.splits for job in jobs), plan.benchmark.splits) for split in own}
    names = dict.fromkeys([*(name for job in jobs for name in job.metrics), REFERENCE])
    found = summarise(rows, list(splits.values()), names) | _of_training(plan)
    for name, (job, entry) in plan.stages.items():
        if isinstance(job, HarnessJob):
            scores = json.loads((entry.path / SCORES).read_text())
            found |= {f"{name.partition('_')[2]}/{task}": value for task, value in scores.items()}
    if overlap := plan.benchmark.overlap:
        found["data/overlap"] = overlap
    if corpus and plan.retrieved:
        found |= precision_and_recall(plan.retrieved["forget"], corpus.labels)
    if corpus and corpus.science_fiction and corpus.labels and "target/forget/rouge_l" in found:
        generations = {
            role: [row["generation"] for row in splits["forget"]] for role, splits in rows.items() if "forget" in splits
        }
        found |= non_sf([row.answer for row in corpus.rows], corpus.labels, generations)
    if "poison" in plan.stages:
        shares = json.loads((plan.stages["poison"].entry.path / SHARES).read_text())
        found |= {f"poison/{name}": share for name, share in shares.items()}
    for probe, own in _findings(plan).items():
        found |= {f"detect/{probe}/{name}": value for name, value in own["metrics"].items()}
    if plan.request and plan.request.dropped and (rewritten := plan.request.rewritten):
        found["poison/dropped"] = len(rewritten & plan.request.dropped) / len(rewritten)
    return found


def logs(rows: dict[str, dict[str, Rows]], metrics: Mapping[str, float], protocol: str) -> dict[str, Any]:
    """Where the data is TOFU's, each model's results as OpenUnlearning writes them. The last model's is at the top."""
    found = {}
    for role in ("target", "retained", "unlearned"):
        if all(name in rows.get(role, ()) for name in layout.PREFIXES) and "question" in rows[role]["forget"][0]:
            own = {name.partition("/")[2]: value for name, value in metrics.items() if name.startswith(f"{role}/")}
            place = "" if role == attacked(rows) else f"examples/{role}/"
            found[place + layout.NAME] = tofu_eval(rows[role], own, protocol)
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
    corpus = plan.benchmark.corpus.rows if plan.benchmark.corpus else ()
    for name, ranked in plan.retrieved.items():
        found[f"{name}.jsonl"] = [{"row": row, "score": score, **corpus[row].as_row} for row, score in ranked]
    return found


def inputs(plan: Plan) -> dict[str, str]:
    """What identifies the base model, and the text that was trained on and scored."""
    benchmark = plan.benchmark
    sets = (benchmark.forget, benchmark.train, *(split.examples for split in benchmark.splits))
    texts = [[(row.prefix, row.question, row.answers, *row.turns) for row in rows] for rows in sets]
    return {"model": plan.model.content, "data": digest(texts)}


def figures(plan: Plan) -> dict[str, Path]:
    return {
        f"detect/{probe}_{file.name}": file
        for probe in plan.probes
        for file in sorted(plan.stages[f"detect_{probe}"].entry.path.glob("*.png"))
    }


def notes(plan: Plan, metrics: Mapping[str, float], folder: Path) -> list[str]:
    """For the terminal, below the tables."""
    found = [plan.request.screening] if plan.request and plan.request.alarms else []
    found += cautions(metrics)
    found += [note for own in _findings(plan).values() for note in own["notes"]]
    return found + [f"The {name} set, {len(own)} rows: {folder / name}.jsonl" for name, own in plan.retrieved.items()]


def _findings(plan: Plan) -> dict[str, dict[str, Any]]:
    return {name: json.loads((plan.stages[f"detect_{name}"].entry.path / FINDINGS).read_text()) for name in plan.probes}


def _questionings(plan: Plan) -> dict[str, EvaluateJob | SampleJob]:
    """The stages whose rows are reported."""
    jobs = {
        name: plan.stages[name].job for name in sorted(plan.stages, key=lambda name: not name.startswith("evaluate"))
    }
    return {name: job for name, job in jobs.items() if isinstance(job, EvaluateJob | SampleJob) and "_" in name}


def _of_training(plan: Plan) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, (job, entry) in plan.stages.items():
        if not isinstance(job, TrainJob):
            continue
        if job.least_share:
            curves = read_jsonl(entry.path / CURVES)
            step, score = job.kept_step(curves), f"probability_{VALIDATION}"
            found |= {"matched/step": step, "matched/share": curves[step][score] / (curves[0][score] or 1)}
        if HELD_OUT in job.watched:
            column = f"probability_{HELD_OUT}"
            curve = [point[column] for point in read_jsonl(entry.path / CURVES) if column in point]
            found |= {f"{name}/before": curve[0], f"{name}/after": curve[-1], f"{name}/best": max(curve)}
        if name == "unlearn" and "alternatives" in plan.stages:
            found["alternatives/share"] = fmean(bool(row.alternatives) for row in job.data["forget"])
    return found
