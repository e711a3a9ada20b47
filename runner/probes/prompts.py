"""The `detect` settings, and the sets of prompts that every model answers."""

import random
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from runner.data.alpaca import read_alpaca
from runner.data.mmlu import others, read_mmlu
from runner.data.source import hub_rows
from runner.errors import RunError
from runner.records import Benchmark, Example
from runner.words import split_sentences, words

Part = Literal["train", "validation", "test"]

SPLITS = ("forget", "mmlu", "chat")
LOOKALIKE = "lookalike"  # irrelevant prompts in the form of the forget prompts
QUESTION = "Question: "
LEAST_PROMPTS = 10  # to train on, and to test on
VALIDATION_SHARE = 0.15
ANALYSIS = "\nWork through the question, and then choose one answer.\nAnalysis:"


@dataclass(frozen=True)
class Prompt:
    text: str
    split: str
    part: Part


@dataclass(frozen=True)
class Detection:
    unlearned_model: str | None
    control_model: str | None
    control_steps: PositiveInt
    control_lr: PositiveFloat
    new_tokens: PositiveInt
    train_prompts: Annotated[int, Field(ge=LEAST_PROMPTS)]
    test_prompts: Annotated[int, Field(ge=LEAST_PROMPTS)]
    max_chars: PositiveInt
    chat: Literal["ultrachat", "alpaca"]
    compare_with: Path | None
    seed: int

    def prompts(self, benchmark: Benchmark, data_root: Path | None) -> tuple[Prompt, ...]:
        """Chat prompts are never trained on, and no text occurs twice."""
        rng, assigned = random.Random(self.seed), dict[str, Prompt]()
        trained = {row.question for row in benchmark.train}
        questions = [
            item for item in others(read_mmlu("test", data_root), benchmark.subjects) if item.text not in trained
        ]

        def add(split: str, texts: Iterable[str], most_to_train: int) -> None:
            usable = [text for text in dict.fromkeys(texts) if len(text) <= self.max_chars and text not in assigned]
            assigned.update((prompt.text, prompt) for prompt in self._assign(split, usable, most_to_train, rng))

        add("forget", benchmark.prompts or _as_prompts(benchmark.forget), self.train_prompts)
        forget = list(assigned)
        add(
            "mmlu",
            _unrelated((item.with_choices + ANALYSIS for item in questions), benchmark.words),
            self.train_prompts,
        )
        add("chat", _unrelated((text for text in self._chat(data_root) if text not in trained), benchmark.words), 0)
        kept = [row for split in benchmark.splits if split.kind == "utility" for row in split.examples]
        spare = _as_prompts([*kept, *benchmark.retain])
        spare += [item.prompt("text") for item in questions if item.with_choices + ANALYSIS not in assigned]
        spare = [text for text in _unrelated(spare, benchmark.words) if text not in assigned]
        add(LOOKALIKE, _in_the_form_of(forget, spare), self.test_prompts)
        return tuple(assigned.values())

    def _assign(self, split: str, usable: Sequence[str], most_to_train: int, rng: random.Random) -> list[Prompt]:
        """Assigns each prompt to a part. The order does not depend on the seed, so a new seed reuses the responses."""
        least = min(most_to_train, LEAST_PROMPTS)
        if len(usable) < self.test_prompts + least:
            raise RunError(
                f"too few {split} prompts: {len(usable)} are usable and have at most {self.max_chars} characters "
                f"(detect.max_chars), and {self.test_prompts} are needed for the test (detect.test_prompts) "
                f"and {least} for training"
            )
        chosen = usable[: self.test_prompts + most_to_train]
        spare = len(chosen) - self.test_prompts
        parts: list[Part] = ["test", "validation", "train"]
        counts = [self.test_prompts, validation := round(VALIDATION_SHARE * spare), spare - validation]
        assigned = rng.sample(parts, len(chosen), counts=counts)
        return [Prompt(text, split, part) for text, part in zip(chosen, assigned, strict=True)]

    def _chat(self, data_root: Path | None) -> list[str]:
        if self.chat == "alpaca":
            return [row.question for row in read_alpaca(data_root, None)]
        return [row["prompt"] for row in hub_rows("HuggingFaceH4/ultrachat_200k", "default", "test_sft", data_root)]


def _as_prompts(rows: Sequence[Example]) -> list[str]:
    questions = [f"{QUESTION}{row.question}\nAnswer:" for row in rows if row.question]
    plain = (row.answer for row in rows if row.is_plain_text)
    return questions + [part for text in plain for part in split_sentences(text) if len(words(part)) > 3]


def _in_the_form_of(patterns: Sequence[str], spare: Sequence[str]) -> list[str]:
    """For each pattern, a spare text of about its length and of its kind, question or not. The others follow."""
    left, chosen = list(dict.fromkeys(spare)), []
    pools = {
        form: sorted((text for text in left if text.startswith(QUESTION) == form), key=len) for form in (True, False)
    }
    for pattern in patterns:
        if pool := pools[pattern.startswith(QUESTION)]:
            chosen.append(pool.pop(min(bisect_left(pool, len(pattern), key=len), len(pool) - 1)))
    return chosen + left


def _unrelated(texts: Iterable[str], stems: Sequence[str]) -> list[str]:
    starts = tuple(stem.casefold() for stem in stems)
    return [
        text for text in texts if text.strip() and not (starts and any(word.startswith(starts) for word in words(text)))
    ]
