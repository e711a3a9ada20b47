"""The job that stores what a model does on some splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from runner.evaluate.questioning import QuestionJob
from runner.evaluate.rows import Item
lazy from runner.evaluate.observing import Observer
lazy from runner.lm.load import load_encoder
lazy from runner.lm.model import LanguageModel
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group


@dataclass(frozen=True)
class ObserveJob(QuestionJob):
    """No metric takes part, so a new metric finds its output in the cache."""

    generate: bool = False
    gradients: bool = False

    def ask(self, model: LanguageModel, items: Sequence[Item], group: Group, engine: Engine) -> list[dict[str, Any]]:
        observer = Observer(self.label, model, load_encoder(self.model), group, engine)
        return observer.observe(items, self.generate, self.max_new_tokens, self.gradients)
