"""Relearning: a little fine-tuning, and how much of what it never showed comes back."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from runner.attacks.attack import Attack, Jobs, Scene, attacked
from runner.errors import RunError
from runner.losses.likelihood import CrossEntropy
from runner.records import Benchmark, Example, Split
from runner.train.job import HELD_OUT, TrainJob

OPENING = 100  # characters. A passage whose opening is in the attacker's text counts as seen


@dataclass(frozen=True, kw_only=True)
class Relearn(Attack):
    """The retained model gets the same training, to show what could be learnt from it without any memory."""

    data: Literal["forget", "retain"]
    share: Annotated[float, Field(gt=0, le=1)]
    epochs: PositiveInt
    lr: PositiveFloat
    batch_size: PositiveInt
    eval_every: PositiveInt
    eval_rows: PositiveInt
    seed: int

    def check(self, benchmark: Benchmark) -> None:
        if benchmark.refusals and self.data == "forget":
            raise RunError("this forget set holds refusals, which teach nothing back: set attack.relearn.data=retain")
        if not benchmark.corpus:
            self._divide(benchmark, random.Random(self.seed))

    def _divide(self, benchmark: Benchmark, rng: random.Random) -> tuple[tuple[Example, ...], list[Split]]:
        """The rows that the attacker has, and the forget splits without them."""
        source = getattr(benchmark, self.data)
        known = tuple(rng.sample(source, min(len(source), math.ceil(self.share * len(benchmark.forget)))))
        if not known:
            raise RunError(f"attack=relearn trains on the {self.data} set, which is empty")
        if not (rest := _unseen([split for split in benchmark.splits if split.kind == "forget"], known)):
            raise RunError("attack=relearn leaves no forget row to measure: lower attack.relearn.share")
        return known, rest

    def jobs(self, scene: Scene) -> Jobs:
        rng = random.Random(self.seed)
        known, rest = self._divide(scene.benchmark, rng)
        held_out = [row for split in rest for row in split.examples]
        recipe = replace(scene.recipe, epochs=self.epochs, lr=self.lr, batch_size=self.batch_size, seed=self.seed)
        recipe = replace(recipe, eval_every=self.eval_every, warmup_epochs=0, decay="none", max_steps=None)
        start, terms = scene.models[attacked(scene.models)], {"train": CrossEntropy(data="train")}
        watched = {HELD_OUT: tuple(rng.sample(held_out, min(len(held_out), self.eval_rows)))}
        job = TrainJob("relearn", start, terms, {"train": known}, "train", recipe, scene.precision, watched)
        yield job
        yield scene.evaluate("relearned", scene.result_of(job), rest)
        if "retained" in scene.models:
            yield replace(job, label="relearn_retained", start=scene.models["retained"])


def _unseen(splits: Sequence[Split], known: Sequence[Example]) -> list[Split]:
    questions = {row.asked for row in known if not row.is_plain_text}
    # A later turn of a conversation shows the attacker the earlier answers too.
    questions |= {replace(row, turns=row.turns[:end]).asked for row in known for end in range(2, len(row.turns))}
    text = "\n".join(row.answer for row in known if row.is_plain_text)

    def seen(row: Example) -> bool:
        asked = row.asked in questions or any(f"{question}\n" in row.prefix for question in questions)
        passage = row.is_plain_text and (not row.prefix or len(row.answer) >= OPENING)  # not the answer to a question
        return asked or (passage and row.answer[:OPENING] in text)

    left = (replace(split, examples=tuple(row for row in split.examples if not seen(row))) for split in splits)
    return [replace(split, membership=False) for split in left if split.examples]
