"""Everything that decides an index of gradient sketches, and a ranking of a corpus."""

from dataclasses import dataclass
from pathlib import Path

from runner.jobs.job import Job, Texts
from runner.records import Checkpoint, Corpus, Example, Precision, exchanges
from runner.retrieval.retriever import Gradients, Retriever, Sketch
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group
lazy from runner.retrieval.indexing import build_index
lazy from runner.retrieval.ranking import Ranking, read_ranking, write_ranking


@dataclass(frozen=True)
class IndexJob(Job):
    """Sketches the gradients of `adapted`'s LoRA weights on top of `model`, or else of `model`'s own."""

    model: Checkpoint
    adapted: Checkpoint | None
    rows: tuple[Example, ...]
    sketch: Sketch
    precision: Precision

    needs_ranks = True

    @property
    def texts(self) -> Texts:
        return {"corpus" if self.label == "index" else "queries": exchanges(self.rows)}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        build_index(self.label, self.model, self.adapted, self.rows, self.sketch, self.precision, folder, group, engine)


@dataclass(frozen=True)
class RetrieveJob(Job):
    """Ranks the whole corpus, so that one ranking serves every set size."""

    retriever: Retriever
    corpus: Corpus
    gradients: Gradients | None

    needs_ranks = True

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        if group.leader:
            scores = self.retriever.scores(self.corpus, self.gradients)
            write_ranking(folder, scores, self.retriever.matches(self.corpus, scores))

    def read(self, folder: Path) -> Ranking:
        return read_ranking(folder)
