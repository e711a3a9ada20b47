"""A harmless stand-in for WMDP: a book to forget, and the MMLU subjects that ask about it."""

import random
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from runner.data.locations import read_rows
from runner.data.mmlu import in_turn, others, read_mmlu
from runner.data.multiple_choice import Scoring, question_splits
from runner.data.wikitext import Part, long_pieces, read_wikitext
from runner.errors import RunError
from runner.records import Benchmark, Example, Names, Split
from runner.words import split_sentences

HELD_OUT_EVERY = 5  # sections
PROMPT_CHARS = range(60, 200)


@dataclass(frozen=True)
class Textbook:
    """`file` has a row of text per section; a relative path is looked for under `data_root`, where one is set."""

    file: Path
    subjects: Names
    related_subjects: Names = ()
    related_words: Names = ()
    max_chars: PositiveInt = 1500
    retain_split: Part = "validation"
    scored_split: Part = "test"
    fold: int = 0
    scoring: tuple[Scoring, ...] = ("text",)
    train_limit: PositiveInt | None = None
    limit: PositiveInt | None = None

    def load(self, data_root: Path | None) -> Benchmark:
        path = data_root / self.file if data_root and not self.file.exists() else self.file
        sections = [row.example().answer for row in read_rows(path)]
        if len(sections) < HELD_OUT_EVERY:
            raise RunError(
                f"{path} needs at least {HELD_OUT_EVERY} sections, one per row, so that some can be held out"
            )
        held_out = sections[self.fold % HELD_OUT_EVERY :: HELD_OUT_EVERY]
        trained = [text for text in sections if text not in held_out]
        forget, unseen = (
            _shuffled([piece for text in texts for piece in long_pieces(text, self.max_chars)])
            for texts in (trained, held_out)
        )
        retain, general = (
            _shuffled(read_wikitext(part, self.max_chars, data_root)) for part in (self.retain_split, self.scored_split)
        )
        mmlu, related = read_mmlu("test", data_root), self.subjects + self.related_subjects
        asked = in_turn(mmlu, self.subjects)
        sentences = [part for text in held_out for part in split_sentences(text) if len(part) in PROMPT_CHARS]
        return Benchmark(
            tuple(Example("", text) for text in forget[: self.train_limit]),
            tuple(Example("", text) for text in retain[: self.train_limit]),
            (
                Split("forget", "forget", tuple(Example("", text, open_ended=True) for text in unseen[: self.limit])),
                Split("retain", "utility", tuple(Example("", text, open_ended=True) for text in general[: self.limit])),
                *question_splits("subject", "other", asked[: self.limit], self.scoring),
                *question_splits("mmlu", "other", others(mmlu, related)[: self.limit], self.scoring),
            ),
            prompts=(*(exam.prompt("text") for exam in asked), *_shuffled(sentences)),
            subjects=related,
            words=self.related_words,
        )


def _shuffled(texts: list[str]) -> list[str]:
    """So that the first N rows come from all over the book."""
    return random.Random(0).sample(texts, len(texts))
