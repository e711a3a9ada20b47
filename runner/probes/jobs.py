"""The two jobs of trace detection: one model answers the prompts, and one probe examines the answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.files import write_json
from runner.keys import digest
from runner.probes.probe import Evidence, Probe
from runner.records import Checkpoint, Example, Precision
lazy from runner.probes.responding import respond
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

FINDINGS = "findings.json"


def questioning(prompts: Sequence[str], new_tokens: int) -> str:
    """Identifies what a model was asked. Two runs' responses can be compared only if this is equal."""
    return digest([prompts, new_tokens])


@dataclass(frozen=True)
class RespondJob:
    label: str = field(compare=False)
    model: Checkpoint
    prompts: tuple[str, ...]
    new_tokens: int
    precision: Precision

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {}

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
class DetectJob:
    label: str = field(compare=False)
    probe: Probe
    evidence: Evidence

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        found = self.probe.run(self.evidence, group, engine)
        if group.leader:
            for name, figure in found.figures.items():
                figure.savefig(folder / f"{name}.png", dpi=120)
            write_json(folder / FINDINGS, {"metrics": found.metrics, "tables": found.tables, "notes": found.notes})
