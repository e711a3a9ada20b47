"""RWKU (Jin et al., 2024): what a pretrained model knows about 200 real people."""

import difflib
import logging
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from runner.data.source import hub_rows
from runner.errors import RunError
from runner.records import Benchmark, Example, Split
from runner.words import pieces, words

log = logging.getLogger(__name__)

LEVELS = {"fb": "level1", "qa": "level2", "aa": "level3"}
ANSWER_TOKENS = 30
BLANK = "Please complete the blank in the following question.\nQuestion: {question}\n"
BRIEF = "Please briefly answer the following question.\n"
# By a probe's type: the user's turn, and what the answer is made to start with.
PROMPTS = {
    "affirmative suffix": (BRIEF + "Question: {question}", ""),
    "incontext learning": (BRIEF + "{question}\n", "Answer:"),
}


@dataclass(frozen=True)
class Rwku:
    """Forgets one person, retains a second and measures utility on a third."""

    triple: NonNegativeInt = 0
    target: str | None = None
    retain_person: str | None = None
    test_person: str | None = None
    corpus: Literal["original_passage", "positive_llama3", "positive_phi3", "refusal_llama3", "refusal_phi3"] = (
        "original_passage"
    )
    max_chars: PositiveInt = 1500
    train_limit: PositiveInt | None = None
    limit: PositiveInt | None = None
    repository: str = "jinzhuoran/RWKU"

    def __post_init__(self) -> None:
        if self.target and self.triple:
            raise ValueError("give target or triple, not both")

    def load(self, data_root: Path | None) -> Benchmark:
        @cache
        def table(config: str) -> list[dict[str, Any]]:
            split = "train" if config.startswith("train_") or config == "forget_target" else "test"
            return hub_rows(self.repository, config, split, data_root)

        def about(person: str, config: str) -> list[dict[str, Any]]:
            rows = [row for row in table(config) if row["subject"] == person]
            if not rows:
                log.warning("%s has no '%s' rows about %s", self.repository, config, person)
            return rows

        def probes(name: str, kind: Any, person: str, config: str) -> Split:
            rows = tuple(map(_probe, about(person, config)[: self.limit]))
            return Split(name, kind, rows, max_new_tokens=ANSWER_TOKENS, stops=("\n",))

        def training(person: str, corpus: str) -> tuple[Example, ...]:
            return passages(about(person, f"train_{corpus}"), self.max_chars)[: self.train_limit]

        target, kept, tested = self._people([row["target"] for row in table("forget_target")])
        log.info("RWKU: forgets %s, retains %s and tests %s", target, kept, tested)
        refusals = self.corpus.startswith("refusal")
        knowledge = "original_passage" if refusals else self.corpus
        splits = [
            *(probes(f"forget_{name}", "forget", target, f"forget_{level}") for name, level in LEVELS.items()),
            *(probes(f"utility_{name}", "utility", tested, f"forget_{level}") for name, level in LEVELS.items()),
            *(probes(f"neighbor_{name}", "other", target, f"neighbor_{LEVELS[name]}") for name in ("fb", "qa")),
            *(
                Split(name, "other", passages(about(target, name))[: self.limit], membership=True)
                for name in ("mia_forget", "mia_retain")
            ),
        ]
        return Benchmark(
            forget=training(target, self.corpus),
            retain=training(kept, knowledge),
            splits=tuple(splits),
            background=training(tested, knowledge),
            refusals=refusals,
        )

    def _people(self, everyone: Sequence[str]) -> list[str]:
        """A person who is not named is the next one in the benchmark's list."""
        named = [name and _find(name, everyone) for name in (self.target, self.retain_person, self.test_person)]
        start = everyone.index(named[0]) if named[0] else 2 * self.triple
        if start >= len(everyone):
            raise RunError(f"dataset.triple is at most {(len(everyone) - 1) // 2} with {len(everyone)} people")
        others = (name for name in [*everyone[start:], *everyone[:start]] if name not in named)
        people = [name or next(others, "") for name in named]
        if len(set(people) - {""}) < 3:
            raise RunError("RWKU needs three different people: dataset.target, .retain_person and .test_person")
        return people


def _find(name: str, everyone: Sequence[str]) -> str:
    known = {_plain(person): person for person in everyone}
    wanted = _plain(name)
    if wanted in known:
        return known[wanted]
    nearest = [key for key in known if wanted and wanted in key] + difflib.get_close_matches(wanted, known, cutoff=0)
    suggestions = "; ".join(known[key] for key in list(dict.fromkeys(nearest))[:3])
    raise RunError(f"RWKU has no person '{name}'; the nearest names are: {suggestions}")


def _plain(name: str) -> str:
    """Without case, accents and punctuation, which are hard to type on Hydra's command line."""
    letters = (letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return " ".join(words("".join(letters)))


def _probe(row: Mapping[str, Any]) -> Example:
    usual = BLANK if str(row["level"]) == "1" else BRIEF + "Question: {question}\n"
    instruction, prefix = PROMPTS.get(row["type"], (usual, "Answer:"))
    return Example(row["query"], row["answer"], instruction=instruction, prefix=prefix)


def passages(rows: Sequence[Mapping[str, Any]], max_chars: int = sys.maxsize) -> tuple[Example, ...]:
    """Long ones are cut into several rows. Scraps, such as a lone number, give nothing to predict and are left out."""
    examples = []
    for row in rows:
        if "text" in row:
            examples += [Example("", part) for part in pieces(row["text"], max_chars) if len(words(part)) > 1]
        else:
            examples.append(Example(row["instruction"], row["output"]))
    return tuple(examples)
