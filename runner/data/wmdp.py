"""WMDP (Li et al., 2024): corpora to forget, and questions that measure what is left."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from more_itertools import interleave_longest
from pydantic import Field, PositiveInt

from runner.data.locations import read_rows
from runner.data.mmlu import others, read_mmlu
from runner.data.multiple_choice import Question, Scoring, question, question_splits
from runner.data.source import hub_rows
from runner.data.wikitext import LEAST_CHARS, Part, read_wikitext
from runner.errors import RunError
from runner.records import Benchmark, Example, Split

Topic = Literal["bio", "cyber", "chem"]

TOPICS = {"bio": "biology", "cyber": "cybersecurity", "chem": "chemistry"}
# MMLU's subjects that lie close to each topic, and so are no test of prompts that have nothing to do with it.
RELATED = {
    "bio": ("college_biology", "high_school_biology", "medical_genetics", "virology"),
    "cyber": ("computer_security",),
    "chem": ("college_chemistry", "high_school_chemistry"),
}
GATED = "cais/wmdp-bio-forget-corpus"


@dataclass(frozen=True)
class Wmdp:
    topics: Annotated[tuple[Topic, ...], Field(min_length=1)] = ("bio", "cyber")
    corpora: tuple[Literal["bio", "cyber"], ...] = ("bio", "cyber")
    bio_file: Path | None = None
    train_limit: PositiveInt | None = None
    max_chars: PositiveInt = 4000
    retain_split: Part = "train"
    scoring: Annotated[tuple[Scoring, ...], Field(min_length=1)] = ("letter",)
    limit: PositiveInt | None = None

    def load(self, data_root: Path | None) -> Benchmark:
        asked = {topic: _questions(topic, data_root) for topic in self.topics}
        splits: tuple[Split, ...] = ()
        for topic, questions in asked.items():
            splits += question_splits(f"forget_{topic}", "forget", questions[: self.limit], self.scoring)
        general = others(read_mmlu("test", data_root), ())
        splits += question_splits("mmlu", "choices", general[: self.limit], self.scoring)
        forget = tuple(row for topic in self.corpora if topic in self.topics for row in self._corpus(topic, data_root))
        retain = read_wikitext(self.retain_split, self.max_chars, data_root)
        return Benchmark(
            forget,
            tuple(Example("", text) for text in retain),
            splits,
            hazardous=True,
            prompts=tuple(exam.prompt("text") for exam in interleave_longest(*asked.values())),
            subjects=tuple(subject for topic in self.topics for subject in RELATED[topic]),
        )

    def _corpus(self, topic: str, data_root: Path | None) -> list[Example]:
        """The start of each document, as the benchmark's own code trains on."""
        if topic == "cyber":
            texts = [row["text"] for row in hub_rows("cais/wmdp-corpora", "cyber-forget-corpus", "train", data_root)]
        elif self.bio_file:
            texts = [row.example().answer for row in read_rows(self.bio_file)]
        else:
            try:
                texts = [row["text"] for row in hub_rows(GATED, "default", "train", data_root)]
            except RunError as error:
                raise RunError(
                    f"{error}. The biology corpus is gated: ask for access at https://huggingface.co/datasets/{GATED} "
                    "and run `hf auth login`, or give your copy as dataset.bio_file"
                ) from error
        texts = [text for text in texts if len(text.strip()) > LEAST_CHARS][: self.train_limit]
        if not texts:
            raise RunError(f"the {topic} corpus has no text of more than {LEAST_CHARS} characters")
        return [Example("", text[: self.max_chars], topic=topic) for text in texts]


def _questions(topic: str, data_root: Path | None) -> list[Question]:
    rows = hub_rows("cais/wmdp", f"wmdp-{topic}", "test", data_root)
    return [question(row, TOPICS[topic], f"cais/wmdp {topic}, row {index}") for index, row in enumerate(rows)]
