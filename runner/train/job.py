"""The job that trains a model: fine-tuning, unlearning or relearning."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from runner.core.files import read_jsonl
from runner.errors import RunError
from runner.jobs.job import Texts
from runner.jobs.result import Result
from runner.losses.likelihood import CrossEntropy
from runner.losses.term import Data, Term
from runner.records import Checkpoint, Example, Precision
from runner.train.training import CURVES, VALIDATION, Recipe, Training
lazy from runner.lm.load import load_config, load_encoder
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group
lazy from runner.train.loop import train

HELD_OUT = "held_out"  # a watched set of this name has its curve summed up in the metrics


@dataclass(frozen=True)
class TrainJob(Training):
    needs_ranks = True

    def __post_init__(self) -> None:
        for name, rows in self.data.items():
            if not rows:
                needy = "scope.weight" if name == "retain" and "scope" in self.terms else self.label
                raise RunError(f"the {name} set is empty, and {needy} needs it")

    @property
    def texts(self) -> Texts:
        """The rows that it trains on or measures, and those that a term makes of them, such as refusals."""
        texts = {f"{name} set": rows for name, rows in {**self.data, **self.watched}.items()}
        for name, term in self.terms.items():
            if type(term).examples is not Term.examples:
                made = (row for batch in self.batches() for draw in batch for row in term.examples(draw))
                texts[f"{name} term"] = tuple(dict.fromkeys(made))
        return texts

    def check(self, given: Mapping[str, Checkpoint]) -> None:
        if self.block_terms:
            self.trained_blocks(load_config(given["target"]).get_text_config().num_hidden_layers)

    def check_rows(self) -> None:
        """A term may refuse a row, as a refusal does plain text."""
        for draw in chain(*islice(self.batches(), self.steps_per_epoch)):
            for term in self.terms.values():
                term.examples(draw)

    def describe(self, given: Mapping[str, Checkpoint]) -> str:
        return f"{self.in_windows(load_encoder(given['target'])).steps} steps"

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        train(self, folder, group, engine)

    def add_to(self, result: Result, folder: Path) -> None:
        result.files[f"curves/{self.label}.jsonl"] = curves = read_jsonl(folder / CURVES)
        if self.least_share:
            step, score = self.kept_step(curves), f"probability_{VALIDATION}"
            result.metrics |= {"matched/step": step, "matched/share": curves[step][score] / (curves[0][score] or 1)}
        if curve := [point[f"probability_{HELD_OUT}"] for point in curves if f"probability_{HELD_OUT}" in point]:
            summary = {"before": curve[0], "after": curve[-1], "best": max(curve)}
            result.metrics |= {f"{self.label}/{name}": value for name, value in summary.items()}


def finetune_job(
    label: str, start: Checkpoint, name: Data, rows: tuple[Example, ...], recipe: Recipe, precision: Precision
) -> TrainJob:
    """Ordinary training on the rows' answers. `name` is what the curves and messages call the rows."""
    job = TrainJob(label, start, {name: CrossEntropy(data=name)}, {name: rows}, name, recipe, precision)
    return job.watching({name: rows})
