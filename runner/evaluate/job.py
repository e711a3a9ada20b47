"""The job that samples several answers to each question."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.evaluate.questioning import QuestionJob, role_of
from runner.evaluate.rows import Item
from runner.jobs.result import Result
lazy from runner.evaluate.sampling import Sampler
lazy from runner.lm.load import load_encoder
lazy from runner.lm.model import LanguageModel
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group


@dataclass(frozen=True)
class SampleJob(QuestionJob):
    samples: int
    temperature: float
    seed: int
    leak_at: float = 1.0  # the ROUGE-L from which a sample gives the answer away

    def ask(self, model: LanguageModel, items: Sequence[Item], group: Group, engine: Engine) -> list[dict[str, Any]]:
        encode = load_encoder(self.model)
        sampler = Sampler(encode, self.max_new_tokens, self.samples, self.temperature, self.seed, self.leak_at)
        return sampler.sample(self.label, model, items, group, engine)

    def add_to(self, result: Result, folder: Path) -> None:
        if role := role_of(self.label):
            result.add_examples(role, self.read(folder), self.splits, ["rouge_l", "best_rouge_l", "leak"])
