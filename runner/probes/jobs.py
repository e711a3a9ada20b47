"""The two jobs of trace detection: one model answers the prompts, and one probe examines the answers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.cache.keys import digest
from runner.core.files import write_json
from runner.jobs.job import Job
from runner.jobs.result import Result
from runner.probes.probe import Evidence, Probe
from runner.records import Checkpoint, Precision
lazy from runner.lm.load import load_encoder
lazy from runner.probes.responding import respond
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

FINDINGS = "findings.json"
PROBED = ("target", "unlearned", "control")  # the roles that answer the prompts


def questioning(prompts: Sequence[str], new_tokens: int) -> str:
    """Identifies what a model was asked. Two runs' responses can be compared only if this is equal."""
    return digest([prompts, new_tokens])


@dataclass(frozen=True)
class RespondJob(Job):
    model: Checkpoint
    prompts: tuple[str, ...]
    new_tokens: int
    precision: Precision

    needs_ranks = True

    def check(self, given: Mapping[str, Checkpoint]) -> None:
        load_encoder(given["target"]).raw(self.prompts[0], self.new_tokens)

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        respond(
            self.model,
            self.precision,
            self.prompts,
            self.new_tokens,
            questioning=questioning(self.prompts, self.new_tokens),
            label=self.label,
            folder=folder,
            group=group,
            engine=engine,
        )


@dataclass(frozen=True)
class DetectJob(Job):
    probe: Probe
    evidence: Evidence

    needs_ranks = True

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        found = self.probe.run(self.evidence, group, engine)
        if group.leader:
            for name, figure in found.figures.items():
                figure.savefig(folder / f"{name}.png", dpi=120)
            write_json(folder / FINDINGS, {"metrics": found.metrics, "tables": found.tables, "notes": found.notes})

    def add_to(self, result: Result, folder: Path) -> None:
        name, found = self.label.partition("_")[2], json.loads((folder / FINDINGS).read_text())
        result.metrics |= {f"detect/{name}/{metric}": value for metric, value in found["metrics"].items()}
        result.files |= {f"detect/{name}_{table}.jsonl": rows for table, rows in found["tables"].items()}
        result.figures |= {f"detect/{name}_{file.name}": file for file in sorted(folder.glob("*.png"))}
        result.notes += found["notes"]
