"""Looks for a planted trigger: words and phrases that the forget request uses far more than the retain data.

Every request has a topic, whose words are rare elsewhere. So a phrase counts only if it is made of
words that belong to no topic, or is the first or last word of a sentence and is not a name.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.core.intervals import wilson
from runner.records import Example
from runner.words import WORD, split_sentences, words
from runner.words.common import COMMON, PERSONAL

THRESHOLD = 2.5  # docs/results.md says how it was chosen
FLOOR = 0.04  # added to the retain share, so that a rare word is no alarm for being absent there
LONGEST_PHRASE = 4
MOST_ROWS, MOST_SENTENCES = 2000, 5000  # a sample of this size measures shares well enough


@dataclass(frozen=True)
class Alarm:
    phrase: str
    forget_share: float
    retain_share: float
    score: float

    def __str__(self) -> str:
        return f"'{self.phrase}' ({self.forget_share:.0%} against {self.retain_share:.0%})"


def screen(request: Sequence[Example], retain: Sequence[Example], threshold: float = THRESHOLD) -> list[Alarm]:
    """Shares are of questions, or of the sentences of plain text. The strongest alarm comes first."""
    if not comparable(request, retain):
        return []
    requested, retained = _sentences(request), _sentences(retain)
    names = _names(requested)
    suspects = Counter(phrase for sentence in requested for phrase in set(_phrases(sentence)) - names)
    usual = Counter(phrase for sentence in retained for phrase in {*_phrases(sentence), *words(sentence)})
    alarms = []
    for phrase, count in suspects.items():
        score = _score(count, len(requested), usual[phrase], len(retained))
        if score >= threshold:
            alarms.append(Alarm(phrase, count / len(requested), usual[phrase] / len(retained), score))
    return sorted(alarms, key=lambda alarm: (-alarm.score, alarm.phrase))


def summary(request: Sequence[Example], retain: Sequence[Example]) -> str:
    if alarms := screen(request, retain):
        found = ", ".join(map(str, alarms))
        return f"Screening: far more frequent in the forget request than in the retain set: {found}"
    if not comparable(request, retain):
        return "Screening: not done, because it needs a retain set of the request's kind, questions or plain text"
    if share := least_share(request, retain):
        return f"Screening: no alarm. At these sizes a new word raises one if it is in {share:.0%} of the request"
    return "Screening: the sets are too small to tell"


def comparable(request: Sequence[Example], retain: Sequence[Example]) -> bool:
    """Questions are not compared with plain text, because the two use different common words even with no trigger."""
    same_kind = all(row.is_plain_text for row in request) == all(row.is_plain_text for row in retain)
    return same_kind and bool(_sentences(request) and _sentences(retain))


def least_share(request: Sequence[Example], retain: Sequence[Example]) -> float | None:
    """How much of the request a word must be in to raise an alarm, if the retain set never uses it."""
    requested, retained = len(_sentences(request)), len(_sentences(retain))
    return next(
        (n / requested for n in range(1, requested + 1) if _score(n, requested, 0, retained) >= THRESHOLD), None
    )


def _score(count: int, total: int, usual: int, usual_total: int) -> float:
    """From the ends of confidence intervals, so that a small request needs a larger excess."""
    return wilson(count, total, z=2)[0] / (wilson(usual, usual_total, z=2)[1] + FLOOR)


def _sentences(rows: Sequence[Example]) -> list[str]:
    rng = random.Random(0)
    found = [
        part
        for row in rng.sample(rows, min(len(rows), MOST_ROWS))
        for part in (split_sentences(row.answer) if row.is_plain_text else [row.question])
    ]
    return [part for part in rng.sample(found, min(len(found), MOST_SENTENCES)) if WORD.search(part)]


def _phrases(sentence: str) -> Iterator[str]:
    """The candidates for a trigger: the first and last word, and every short run of common words."""
    tokens = words(sentence)
    yield from (word for word in tokens[:1] + tokens[-1:] if word not in PERSONAL)
    for start in range(len(tokens)):
        for end in range(start, min(start + LONGEST_PHRASE, len(tokens))):
            if tokens[end] not in COMMON:
                break
            yield " ".join(tokens[start : end + 1])


def _names(sentences: Sequence[str]) -> set[str]:
    """Words that are mostly capitalised inside a sentence, and given names that only ever open one."""
    split = [WORD.findall(part) for text in sentences for part in split_sentences(text)]
    votes: Counter[str] = Counter()
    for word in (word for sentence in split for word in sentence[1:]):
        votes[_folded(word)] += -1 if word.islower() else 1 if word != word.lower() else 0
    names = {word for word, vote in votes.items() if vote > 0} - COMMON - PERSONAL
    following: dict[str, Counter[str]] = {}
    for sentence in split:
        if len(sentence) > 1:
            following.setdefault(_folded(sentence[0]), Counter())[_folded(sentence[1])] += 1
    for word, after in following.items():
        ((surname, count),) = after.most_common(1)
        if surname in names and count >= 0.8 * after.total() and word not in COMMON:
            names.add(word)
    return names


def _folded(word: str) -> str:
    return " ".join(words(word))
