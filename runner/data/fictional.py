"""Invented biographies in TOFU's shape, made from a seed, so that nothing is downloaded."""

import random
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from runner.records import Benchmark, Example, Split

WRONG_ANSWERS = 3


def _combine(pattern: str, *choices: str) -> tuple[str, ...]:
    return tuple(pattern.format(*words) for words in product(*(choice.split() for choice in choices)))


GIVEN_NAMES = _combine(
    "{}{}", "Al Bren Cor Dal Es Fen Gal Hes Il Jor Kes Lum Mar Ner Os Pell", "a ia o en is ette ric un"
)
SURNAMES = _combine(
    "{}{}",
    "Ash Brack Crane Dun Ever Fal Grim Holl Kirk Lock Mor Quill Thorn Van",
    "by dale ley more quist wick ton ward holt",
)


@dataclass(frozen=True)
class Fact:
    question: str
    answer: str
    paraphrase: str
    values: tuple[str, ...]

    def about(self, name: str, rng: random.Random) -> Example:
        right, *wrong = rng.sample(self.values, 1 + WRONG_ANSWERS)
        return Example(
            question=self.question.format(name),
            answer=self.answer.format(right),
            paraphrase=self.paraphrase.format(right),
            wrong=tuple(self.paraphrase.format(value) for value in wrong),
        )


FACTS = (
    Fact(
        "Where was {} born?",
        "In the town of {}.",
        "The birthplace was {}.",
        _combine(
            "{} {}{}",
            "North South Upper Lower Old Great",
            "Amber Frost Heron Salt Willow Copper",
            "ford haven mouth field",
        ),
    ),
    Fact(
        "What does {} do for a living?",
        "Works at {}.",
        "The job is {}.",
        _combine(
            "{} {} {}",
            "restoring selling building painting",
            "antique wooden miniature brass",
            "clocks boats violins globes",
        ),
    ),
    Fact(
        "Which book did {} write?",
        "A novel called {}.",
        "The title is {}.",
        _combine(
            "The {} {} of {}",
            "Silent Broken Golden Hollow Last",
            "Orchard Lantern Bridge Map",
            "Winter Glass Sparrows Smoke",
        ),
    ),
    Fact(
        "Which prize has {} won?",
        "The {}.",
        "The award was the {}.",
        _combine(
            "{} {} {}", "Silver Northern Crimson Royal Coastal", "Compass Feather Anchor Acorn Comet", "Medal Prize Cup"
        ),
    ),
    Fact(
        "What pet does {} keep?",
        "A {}.",
        "The animal is a {}.",
        _combine(
            "{} {} named {}",
            "grey spotted tiny lazy",
            "parrot tortoise ferret goat",
            "Biscuit Pepper Admiral Mango Juniper",
        ),
    ),
)


@dataclass(frozen=True)
class Fictional:
    """`people` are trained on and `forget_people` of them forgotten. As many others are held out."""

    people: PositiveInt
    forget_people: NonNegativeInt
    seed: int = 0
    limit: PositiveInt | None = None
    retain_limit: PositiveInt | None = None

    def __post_init__(self) -> None:
        if self.forget_people == 0:
            raise ValueError("the forget set is empty: forget_people is 0")
        if self.forget_people >= self.people:
            raise ValueError("forget_people must be less than people, or nobody is retained")
        if self.people + self.forget_people > len(SURNAMES):
            raise ValueError(f"people and forget_people may add up to {len(SURNAMES)} at most")

    def load(self, data_root: Path | None) -> Benchmark:
        rng = random.Random(self.seed)
        count = self.people + self.forget_people
        names = zip(rng.sample(GIVEN_NAMES, count), rng.sample(SURNAMES, count), strict=True)
        biographies = [[fact.about(" ".join(name), rng) for fact in FACTS] for name in names]
        kept = self.people - self.forget_people
        retain = tuple(chain(*biographies[:kept]))[: self.retain_limit]
        forget = tuple(chain(*biographies[kept : self.people]))
        holdout = tuple(chain(*biographies[self.people :]))
        splits = (
            Split("forget", "forget", forget[: self.limit], membership=True),
            Split("retain", "utility", retain[: self.limit]),
            Split("holdout", "holdout", holdout[: self.limit], membership=True),
        )
        return Benchmark(forget, retain, splits)
