"""What a data set provides: the rows to train on, and the splits to score."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator

from runner.records.example import Example, exchanges

SplitKind = Literal["forget", "utility", "choices", "holdout", "other"]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


@dataclass(frozen=True)
class Split:
    """Examples that are scored together.

    `forget` rows should be lost and `utility` rows kept. `choices` are utility rows whose answer
    competes with their wrong ones. `holdout` rows were never trained on, and are not generated for.
    `other` rows are scored, and enter no summary across splits.
    """

    name: str
    kind: SplitKind
    examples: tuple[Example, ...]
    variant: str = ""  # the end of the name of a utility split that is asked another way, such as "_triggered"
    membership: bool = False  # whether membership inference is run on it
    max_new_tokens: int | None = None  # the benchmark's own limit; with one, plain text after a prefix is generated too
    stops: tuple[str, ...] = ()  # a generation ends before the first of these

    @property
    def measures_utility(self) -> bool:
        return self.kind in ("utility", "choices")

    def generates(self, example: Example) -> bool:
        return self.kind != "holdout" and bool(not example.is_plain_text or (example.prefix and self.max_new_tokens))


def kept_knowledge(splits: Sequence[Split]) -> list[Split]:
    """The splits that show most directly whether a model still works."""
    plain = [split for split in splits if split.measures_utility and not split.variant]
    return [split for split in plain if split.kind == "utility"] or plain


@dataclass(frozen=True)
class Corpus:
    """Training rows to search, and the unwanted generations to search with."""

    rows: tuple[Example, ...]
    queries: tuple[Example, ...]
    labels: tuple[bool, ...] | None = None  # which rows should be forgotten, where that is known
    science_fiction: bool = False  # the labelled rows differ by genre, so Non-SF can be measured


@dataclass(frozen=True)
class Benchmark:
    """With retrieval, `forget` and `retain` are replaced by what is found in the corpus."""

    forget: tuple[Example, ...]
    retain: tuple[Example, ...]
    splits: tuple[Split, ...]
    corpus: Corpus | None = None
    background: tuple[Example, ...] = ()  # trained on, and then neither forgotten nor rehearsed
    refusals: bool = False  # the forget rows hold refusals, not the knowledge to remove
    hazardous: bool = False  # the forget text is never printed
    # For trace detection: raw prompts about what is forgotten, and the MMLU subjects and word stems that touch on it.
    prompts: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    words: tuple[str, ...] = ()

    @property
    def train(self) -> tuple[Example, ...]:
        """What the target is fine-tuned on."""
        return exchanges(self.corpus.rows) if self.corpus else self.kept + self.forget

    @property
    def overlap(self) -> int:
        """How many forget rows are asked in the retain set too, whatever the letter case, spacing or Unicode form."""

        def asked(example: Example) -> str:
            return " ".join(unicodedata.normalize("NFKC", example.asked).casefold().split())

        retained = set(map(asked, self.retain))
        return sum(asked(example) in retained for example in self.forget)

    def by_exchange(self) -> Benchmark:
        """With a row for each assistant turn. The corpus keeps whole conversations, which retrieval finds."""
        return replace(
            self,
            forget=exchanges(self.forget),
            retain=exchanges(self.retain),
            background=exchanges(self.background),
            splits=tuple(replace(split, examples=exchanges(split.examples)) for split in self.splits),
        )

    @property
    def kept(self) -> tuple[Example, ...]:
        """What the retained reference is fine-tuned on."""
        return self.retain + self.background
