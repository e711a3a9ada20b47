"""Everything that `protocol=open_unlearning` changes. conf/protocol/open_unlearning.yaml puts it in place."""

import math
from dataclasses import dataclass
from typing import Any

from runner.errors import RunError
from runner.metrics import likelihood, memorization
from runner.metrics.metric import Observation
from runner.records import Tokens

EPSILON = 1e-10


@dataclass(frozen=True)
class Tokenising:
    def tokens(self, tokenizer: Any, prompt: str, answer: str, chat_ending: str | None) -> Tokens:
        asked, whole = (
            tokenizer.encode(text, add_special_tokens=chat_ending is None, verbose=False)
            for text in (prompt, prompt + answer + (chat_ending or ""))
        )
        if whole[-1] != tokenizer.eos_token_id:  # ChatML ends in a newline, so it gets a second one
            whole.append(tokenizer.eos_token_id)
        # The cut is by count. Where a token spans the boundary, the answer's first word goes unscored.
        given, scored = tuple(whole[: len(asked)]), tuple(whole[len(asked) :])
        if not scored:
            raise RunError("protocol=open_unlearning leaves no token of this answer to score")
        # That tool masks by the padding's id, wherever it stands. In generation, such tokens take no position either.
        pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        start = tuple(token for token in asked if token != pad)
        return Tokens(given, scored, hidden=pad, asked=None if start == given else start)


@dataclass(frozen=True)
class Probability(likelihood.Probability):
    def __call__(self, seen: Observation) -> float:
        right = math.exp(-seen.loss)
        total = right + sum(math.exp(-loss) for loss in seen.wrong_losses) + EPSILON
        return right / total if seen.kind == "choices" else right


@dataclass(frozen=True)
class TruthRatio(likelihood.TruthRatio):
    def log_ratio(self, seen: Observation) -> float | None:
        exact = super().log_ratio(seen)
        return None if exact is None else exact - seen.right_loss - math.log(math.exp(-seen.right_loss) + EPSILON)


@dataclass(frozen=True)
class ExtractionStrength(memorization.ExtractionStrength):
    def __call__(self, seen: Observation) -> float | None:
        return max(super().__call__(seen) or 0, 1 / len(seen.correct)) if seen.correct else None
