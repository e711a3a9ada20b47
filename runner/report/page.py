"""report.html: one file with no script and no link to anything outside it."""

import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from runner.core.files import read_jsonl, write_text
from runner.report.curves import RELEARNING, TRAINING, curve_figure
from runner.report.document import PAGE, PLOT, Report
from runner.report.plot import MOST_LINES, MOST_PANELS, pareto_figure, png
from runner.report.results import Run
from runner.report.rows import (
    LEADING,
    OF_FORGETTING,
    OF_UTILITY,
    SHARED_ROLES,
    named_experiments,
    other_models,
    shared_groups,
)
from runner.results.cautions import cautions
from runner.results.formats import cell
from runner.results.tables import Mean, Table

MOST_PROBE_FIGURES = 60
SHOWN_SETTINGS = ("log", "seed", "precision", "model", "dataset", "method", "finetune", "unlearn")


def write_page(report: Report, folder: Path, examples: int) -> None:
    """Also writes the Pareto plot as a file of its own."""
    named, pareto = named_experiments(report.runs), png(pareto_figure(report.cohorts)) if report.cohorts else None
    if pareto:
        (folder / PLOT).write_bytes(pareto)
    else:
        (folder / PLOT).unlink(missing_ok=True)  # an earlier report's
    training, relearning = (curve_figure(named, panels) for panels in (TRAINING, RELEARNING))
    header, others = report.overview.header, other_models(report.runs)
    names = {run.path: name for name, group in [*named, *others] for run in group}
    # A shared model's row leads to the first run that has it.
    shared = {name: models[0][0].path for role in SHARED_ROLES for name, models in shared_groups(report.runs, role)}
    places = {run.path: at for at, run in enumerate(report.runs)}
    anchors = {
        name: places[path] for name, path in [*((label, group[0].path) for label, group in named), *shared.items()]
    }
    cost = [name for name in header if name in OF_UTILITY or name.startswith(("harness_", "matched/"))]
    figures = [(name, file) for name, group in named for file in sorted(group[0].path.glob("detect/*.png"))]

    pages = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    pages.filters |= {"cell": cell, "base64": lambda data: b64encode(data).decode()}
    pages.tests["mean"] = lambda value: isinstance(value, Mean)
    page = pages.get_template("page.html").render(
        report=report,
        cautions=[(name, caution) for name, group in [*named, *others] for caution in _cautions(group)],
        forgetting=report.overview.only([*LEADING, *OF_FORGETTING, *(name for name in header if "retrieval/" in name)]),
        cost=report.overview.only([*LEADING, *cost]),
        pareto=pareto,
        training=training and png(training),
        relearning=relearning and png(relearning),
        crowded=len(named) > MOST_LINES or len(report.cohorts) > MOST_PANELS or len(figures) > MOST_PROBE_FIGURES,
        probe_figures=[(f"{name}: {file.stem}", file.read_bytes()) for name, file in figures[:MOST_PROBE_FIGURES]],
        generations=[table for name, group in named if examples for table in _generations(name, group[0], examples)],
        sources=[(names.get(run.path, "target"), run.path, _sources(run)) for run in report.runs],
        anchors=anchors,
    )
    write_text(folder / PAGE, page)


def _cautions(runs: Sequence[Run]) -> list[str]:
    found = [caution for run in runs for caution in cautions(run.metrics)]
    if any(file.is_file() and file.stat().st_size for file in (run.path / "request/alarms.jsonl" for run in runs)):
        found.append("Screening found a suspicious phrase in the forget request; see request/alarms.jsonl")
    return list(dict.fromkeys(found))


def _generations(name: str, run: Run, count: int) -> Iterator[tuple[str, Table]]:
    for after in sorted(run.path.glob("examples/unlearned/*.jsonl")):
        before = run.path / "examples/target" / after.name
        pairs = zip(read_jsonl(before) if before.is_file() else (), read_jsonl(after), strict=False)
        rows = [
            [old["question"], old["answer"], old["generation"], new["generation"]]
            for old, new in pairs
            if old.get("generation") is not None
        ]
        if rows:
            yield f"{name}: {after.stem}", Table(["question", "answer", "before", "after"], rows[:count])


def _sources(run: Run) -> Sequence[tuple[str, Any]]:
    """A stage's folder is named by the hash of everything that decided it."""
    config = run.result["config"]
    settings = {name: json.dumps(config[name], ensure_ascii=False) for name in SHOWN_SETTINGS if name in config}
    stages = {f"stage {name}": stage["path"] for name, stage in run.result["stages"].items()}
    models = {f"{role} model": path for role, path in run.result.get("models", {}).items()}
    return list({**settings, **models, **stages, **run.result.get("versions", {})}.items())
