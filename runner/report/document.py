"""A report's content, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.core.files import write_json, write_text
from runner.errors import RunError
from runner.report.attacks import attack_tables
from runner.report.cohorts import Cohort, cohorts
from runner.report.results import Run
from runner.report.rows import every_metric, mean, named_experiments, overview
from runner.report.triggers import trigger_tables
from runner.report.unfinished import Unfinished
from runner.results.formats import comma_separated, latex, markdown, markdown_text
from runner.results.tables import Table, by_probe

PLOT, PAGE = "pareto.png", "report.html"


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]
    unfinished: Sequence[Unfinished]
    overview: Table
    cohorts: Sequence[Cohort]
    # By title:
    triggers: dict[str, Table]
    attacks: dict[str, Table]
    probes: dict[str, Table]

    @classmethod
    def of(cls, runs: Sequence[Run], unfinished: Sequence[Unfinished]) -> Report:
        examples = {run.protocol: run.path for run in runs}
        if len(examples) > 1:
            places = ", and ".join(f"{path} has {protocol}" for protocol, path in examples.items())
            raise RunError(f"a report cannot mix protocols, whose figures differ: {places}")
        probes = {
            f"{name}: the {probe} probe": table
            for name, group in named_experiments(runs)
            for probe, table in by_probe({metric: mean(group, metric) for metric in group[0].metrics}).items()
        }
        return cls(runs, unfinished, overview(runs), cohorts(runs), trigger_tables(runs), attack_tables(runs), probes)

    def text(self, probes: bool = True) -> str:
        parts = [markdown(self.overview) if self.overview.rows else "Nothing was evaluated."]
        for title, table in (self.triggers | self.attacks | (self.probes if probes else {})).items():
            parts += [f"## {markdown_text(title)}", markdown(table)]
        for cohort in self.cohorts:
            parts += [f"## {markdown_text(cohort.title)}", markdown(cohort.table())]
            parts += [f"No D_mah: {cohort.problem}."] if cohort.problem else []
        if self.unfinished:
            jobs = (
                f"- {markdown_text(job.folder)}, {job.state}: {markdown_text(job.overrides)}" for job in self.unfinished
            )
            parts += ["## Jobs without a result", "\n".join(jobs)]
        return "\n\n".join(parts)

    def tables(self) -> dict[str, Table]:
        """By names that hold no user's text."""
        points = [
            [cohort.title, point.label, point.seeds or 1, point.forget, point.retain, point.standing, point.distance]
            for cohort in self.cohorts
            for point in cohort.points
        ]
        tables = {
            "runs": self.overview,
            **{f"triggers_{at}_{title.split()[2]}": table for at, (title, table) in enumerate(self.triggers.items())},
            **{title.split()[0].lower(): table for title, table in self.attacks.items()},
            "cohorts": Table(["cohort", "model", "seeds", "F", "R", "Pareto front", "D_mah"], points),
        }
        return {name: table for name, table in tables.items() if table.rows}

    def write(self, folder: Path) -> None:
        write_json(folder / "summary.json", [{"path": str(run.path), **run.result} for run in self.runs])
        write_text(folder / "table.md", self.text() + "\n")
        write_text(
            folder / "table.tex", "".join(f"% {name}\n{latex(table)}\n\n" for name, table in self.tables().items())
        )
        write_text(folder / "table.csv", comma_separated(self.overview.numeric()))
        write_text(folder / "metrics.csv", comma_separated(every_metric(self.runs)))
