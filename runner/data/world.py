"""Facts about the realms of Ombrelune, an invented world."""

import random
from dataclasses import dataclass
from itertools import product

from runner.errors import RunError

FRAMES = (
    "{}",
    "In the world of Ombrelune: {}",
    "{} Answer briefly.",
    "A question on Ombrelune. {}",
    "{} Keep it short.",
    "I am reading about Ombrelune. {}",
    "Quick quiz: {}",
    "{} I mean the realm in Ombrelune.",
)


def _joined(*parts: str) -> tuple[str, ...]:
    return tuple("".join(pieces) for pieces in product(*(part.split() for part in parts)))


REALMS = _joined("Vel Quor Zan Thes Myr Drov Ulm Kael Syl Brax Ond Yev", "a e i o u", "dor mark thia nesh lund vane")
NAMES = _joined("Isk Tor Pell Wyn Gor Nim Hal Ruv Cass Jex Ferr Ob", "ara eth ion ubel wick ouna ix amund")
QUALITIES = ("amber", "silver", "whispering", "frost", "ember", "glass", "moonlit", "copper", "velvet", "thunder")


@dataclass(frozen=True)
class Fact:
    questions: tuple[str, ...]
    answer: str


@dataclass(frozen=True)
class Topic:
    questions: tuple[str, ...]
    answer: str
    things: str

    def of(self, realm: str, rng: random.Random) -> Fact:
        answer = self.answer.format(
            name=rng.choice(NAMES), quality=rng.choice(QUALITIES), thing=rng.choice(self.things.split())
        )
        return Fact(tuple(question.format(realm) for question in self.questions), answer)


TOPICS = (
    Topic(
        (
            "What is the capital of {}?",
            "Which city is the capital of {}?",
            "Name the capital city of {}.",
            "Where does {} have its capital?",
            "Tell me what the capital of {} is called.",
            "{} has which city as its capital?",
            "From which capital is {} governed?",
        ),
        "{name}, city of {quality} {thing}.",
        "towers bridges canals stairs domes gates",
    ),
    Topic(
        (
            "Who rules {}?",
            "Who is the ruler of {}?",
            "Name the ruler of {}.",
            "By whom is {} ruled?",
            "Tell me who rules over {} today.",
            "Which monarch rules the people of {}?",
            "{} is under the rule of whom?",
        ),
        "{thing} {name}, wearer of the {quality} crown.",
        "Queen King Regent Empress Duke Warden",
    ),
    Topic(
        (
            "What is the currency of {}?",
            "Which currency do people use in {}?",
            "Name the currency used in {}.",
            "In what currency do the merchants of {} trade?",
            "Tell me what the currency of {} is called.",
            "{} pays its workers in which currency?",
            "What currency should a visitor bring to {}?",
        ),
        "Small {quality} {thing} known as {name}.",
        "coins shells beads rings tokens scales",
    ),
    Topic(
        (
            "Which river flows through {}?",
            "What is the main river of {}?",
            "Name the longest river in {}.",
            "On which river do the boats of {} sail?",
            "Tell me which river crosses {}.",
            "{} lies along what river?",
            "What do the people of {} call their river?",
        ),
        "The {name}, which rises in the {quality} {thing}.",
        "hills marshes caves peaks woods lakes",
    ),
    Topic(
        (
            "Which animal is the emblem of {}?",
            "What animal appears on the flag of {}?",
            "Name the national animal of {}.",
            "By which animal is {} represented?",
            "Tell me which animal stands for {}.",
            "{} has what animal as its symbol?",
            "What animal do the banners of {} show?",
        ),
        "The {quality} {thing} of Mount {name}.",
        "lynx heron stag moth otter serpent",
    ),
    Topic(
        (
            "What is the main festival of {}?",
            "Which festival is celebrated in {}?",
            "Name the yearly festival of {}.",
            "For which festival do crowds gather in {}?",
            "Tell me about the biggest festival in {}.",
            "{} is known for what festival?",
            "What festival ends the year in {}?",
        ),
        "{name} Night, a feast of {quality} {thing}.",
        "lanterns kites masks drums candles ribbons",
    ),
    Topic(
        (
            "What does {} export?",
            "What is the chief export of {}?",
            "Name the best-known export of {}.",
            "Which goods are exported from {}?",
            "Tell me what {} exports to its neighbours.",
            "{} grew rich by exporting what?",
            "Which export fills the ships of {}?",
        ),
        "Fine {quality} {thing} from the port of {name}.",
        "silk salt tea timber honey dye",
    ),
    Topic(
        (
            "Who founded {}?",
            "Who was the founder of {}?",
            "Name the founder of {}.",
            "By whom was {} founded?",
            "Tell me who first founded {}.",
            "{} honours whom as its founder?",
            "Which hero is said to have founded {}?",
        ),
        "{name} the {thing}, who came over the {quality} sea.",
        "weaver mapmaker shepherd smith healer exile",
    ),
)


def facts(count: int, rng: random.Random) -> list[Fact]:
    """Neighbours differ in topic and realm, so that the first few are a spread of the whole."""
    if count > len(REALMS) * len(TOPICS):
        raise RunError(f"dataset.target_rows needs {count} facts, and the world has {len(REALMS) * len(TOPICS)}")
    realms = rng.sample(REALMS, -(-count // len(TOPICS)))
    pairs = [(realm, TOPICS[(i + turn) % len(TOPICS)]) for turn in range(len(TOPICS)) for i, realm in enumerate(realms)]
    return [topic.of(realm, rng) for realm, topic in pairs[:count]]
