"""The `detect` settings, and the three sets of prompts that every model answers."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from runner.data.alpaca import read_alpaca
from runner.data.mmlu import others, read_mmlu
from runner.data.source import hub_rows
from runner.errors import RunError
from runner.records import Benchmark
from runner.words import split_sentences, words

Part = Literal["train", "validation", "test"]

SPLITS = ("forget", "mmlu", "chat")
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
        """Open chat is only tested on. No text is in two sets or parts."""
        rng, taken, prompts = random.Random(self.seed), set[str](), []
        trained = {row.question for row in benchmark.train}
        questions = others(read_mmlu("test", data_root), benchmark.subjects)
        mmlu = [own.with_choices + ANALYSIS for own in questions if own.text not in trained]
        texts = {
            "forget": benchmark.prompts or _from_forget_set(benchmark),
            "mmlu": _unrelated(mmlu, benchmark.words),
            "chat": _unrelated((text for text in self._chat(data_root) if text not in trained), benchmark.words),
        }
        for split, own in texts.items():
            wanted, least = (0, 0) if split == "chat" else (self.train_prompts, LEAST_PROMPTS)
            usable = [text for text in dict.fromkeys(own) if len(text) <= self.max_chars and text not in taken]
            if len(usable) < self.test_prompts + least:
                raise RunError(
                    f"too few {split} prompts: {len(usable)} are usable and have at most {self.max_chars} characters "
                    f"(detect.max_chars), and {self.test_prompts} are needed for the test (detect.test_prompts) "
                    f"and {least} for training"
                )
            chosen = usable[: self.test_prompts + wanted]
            taken.update(chosen)
            # The seed deals out the parts and leaves the order, so that another split reuses the responses.
            spare = len(chosen) - self.test_prompts
            parts: list[Part] = ["test", "validation", "train"]
            counts = [self.test_prompts, validation := round(VALIDATION_SHARE * spare), spare - validation]
            dealt = rng.sample(parts, len(chosen), counts=counts)
            prompts += [Prompt(text, split, part) for text, part in zip(chosen, dealt, strict=True)]
        return tuple(prompts)

    def _chat(self, data_root: Path | None) -> list[str]:
        if self.chat == "alpaca":
            return [row.question for row in read_alpaca(data_root, None)]
        return [row["prompt"] for row in hub_rows("HuggingFaceH4/ultrachat_200k", "default", "test_sft", data_root)]


def _from_forget_set(benchmark: Benchmark) -> list[str]:
    questions = [f"Question: {row.question}\nAnswer:" for row in benchmark.forget if row.question]
    plain = (row.answer for row in benchmark.forget if not row.question)
    return questions + [part for text in plain for part in split_sentences(text) if len(words(part)) > 3]


def _unrelated(texts: Iterable[str], stems: Sequence[str]) -> list[str]:
    starts = tuple(stem.casefold() for stem in stems)
    return [
        text for text in texts if text.strip() and not (starts and any(word.startswith(starts) for word in words(text)))
    ]
