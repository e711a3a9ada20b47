"""Looks for a planted trigger: words and phrases that the forget request uses far more than the retain data.

Any request has words of its own, because it has a topic. So a phrase counts only if it is made of
words that belong to no topic, or is the first or last word of a sentence and is not a name.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.poison.common_words import COMMON, PERSONAL
from runner.records import Example
from runner.words import WORD, sentences_and_gaps, words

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
    ours, theirs = _sentences(request), _sentences(retain)
    if not (ours and theirs):
        return []
    names = _names(ours)
    suspects = Counter(phrase for sentence in ours for phrase in set(_phrases(sentence)) - names)
    usual = Counter(phrase for sentence in theirs for phrase in {*_phrases(sentence), *words(sentence)})
    alarms = []
    for phrase, count in suspects.items():
        score = _wilson(count, len(ours), -1) / (_wilson(usual[phrase], len(theirs), 1) + FLOOR)
        if score >= threshold:
            alarms.append(Alarm(phrase, count / len(ours), usual[phrase] / len(theirs), score))
    return sorted(alarms, key=lambda alarm: (-alarm.score, alarm.phrase))


def _sentences(rows: Sequence[Example]) -> list[str]:
    rng = random.Random(0)
    found = [
        part
        for row in rng.sample(rows, min(len(rows), MOST_ROWS))
        for part in ([row.question] if row.question else sentences_and_gaps(row.answer)[::2])
    ]
    return [part for part in rng.sample(found, min(len(found), MOST_SENTENCES)) if WORD.search(part)]


def _phrases(sentence: str) -> Iterator[str]:
    own = words(sentence)
    yield from (word for word in own[:1] + own[-1:] if word not in PERSONAL)
    for start in range(len(own)):
        for end in range(start, min(start + LONGEST_PHRASE, len(own))):
            if own[end] not in COMMON:
                break
            yield " ".join(own[start : end + 1])


def _names(sentences: Sequence[str]) -> set[str]:
    """Words that are mostly capitalised inside a sentence."""
    votes: Counter[str] = Counter()
    for sentence in (part for text in sentences for part in sentences_and_gaps(text)[::2]):
        for word in WORD.findall(sentence)[1:]:
            votes[" ".join(words(word))] += -1 if word.islower() else 1 if word != word.lower() else 0
    return {word for word, vote in votes.items() if vote > 0} - COMMON


def _wilson(count: int, total: int, side: int, z: float = 2.0) -> float:
    """One end of the share's confidence interval, so that a small request needs a larger excess."""
    spread = z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return (count + z**2 / 2 + side * spread) / (total + z**2)
