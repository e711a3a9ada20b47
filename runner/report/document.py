"""A report's content, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.files import write_json, write_text
from runner.report.cohorts import cohorts
from runner.report.results import Run
from runner.report.rows import overview
from runner.report.tables import Table, cell, markdown
from runner.report.triggers import trigger_tables

PLOT = "pareto.png"


@dataclass(frozen=True)
class Report:
    text: str
    tables: dict[str, Table]
    figures: dict[str, Path]


def write_report(runs: Sequence[Run], unfinished: Sequence[Path], folder: Path) -> Report:
    table, ranked = overview(runs), cohorts(runs)
    parts = [markdown(*table) if table.rows else "Nothing was evaluated."]
    triggers = trigger_tables(runs)
    for title, own in triggers.items():
        parts += [f"## {cell(title)}", markdown(*own)]
    for cohort in ranked:
        parts += [f"## {cell(cohort.title)}", markdown(*cohort.table())]
        if cohort.problem:
            parts.append(f"No D_mah: {cohort.problem}.")
    if unfinished:
        parts += ["## Jobs without a result", "\n".join(f"- {cell(job)}" for job in unfinished)]
    text = "\n\n".join(parts)
    write_json(folder / "summary.json", [{"path": str(run.path), **run.result} for run in runs])
    write_text(folder / "table.md", text + "\n")

    tables = ({"runs": table} if table.rows else {}) | {f"triggers_{n}": own for n, own in enumerate(triggers.values())}
    if not ranked:
        (folder / PLOT).unlink(missing_ok=True)  # an earlier report's
        return Report(text, tables, {})
    from runner.report.plot import pareto_png  # every run imports this module, and matplotlib is slow to load

    (folder / PLOT).write_bytes(pareto_png(ranked))
    rows = [
        [cohort.title, point.label, point.seeds or 1, point.forget, point.retain, point.on_front, point.distance]
        for cohort in ranked
        for point in cohort.points
    ]
    tables["cohorts"] = Table(["cohort", "model", "seeds", "F", "R", "Pareto front", "D_mah"], rows)
    return Report(text, tables, {"pareto": folder / PLOT})
