"""Everything that decides an index of gradient sketches, and a ranking of a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.records import Checkpoint, Corpus, Example, Precision
from runner.retrieval.retriever import Gradients, Retriever, Sketch
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group
lazy from runner.retrieval.indexing import build_index
lazy from runner.retrieval.ranking import write_ranking


@dataclass(frozen=True)
class IndexJob:
    """Sketches the gradients of `adapted`'s LoRA weights on top of `model`, or else of `model`'s own."""

    label: str = field(compare=False)
    model: Checkpoint
    adapted: Checkpoint | None
    rows: tuple[Example, ...]
    sketch: Sketch
    precision: Precision

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {"corpus" if self.label == "index" else "queries": self.rows}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        build_index(self.label, self.model, self.adapted, self.rows, self.sketch, self.precision, folder, group, engine)


@dataclass(frozen=True)
class RetrieveJob:
    """Ranks the whole corpus, so that one ranking serves every set size."""

    label: str = field(compare=False)
    retriever: Retriever
    corpus: Corpus
    gradients: Gradients | None

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        if group.leader:
            scores = self.retriever.scores(self.corpus, self.gradients)
            write_ranking(folder, scores, self.retriever.matches(self.corpus, scores))
