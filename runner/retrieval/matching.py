"""Decides which rows of a corpus are about what a query is about.

A score cannot decide this. To every retriever, "Where does Ann Lee live?" is close to "Where does Bo Chan live?".
So a row must hold the name that the query asks about or, where there is none, most of the query's rare words.
"""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from runner.records import Corpus, Example
from runner.retrieval.names import STOP_WORDS, Name, names_in, written_words
from runner.words import words

LEAST_SHARE = 2 / 3  # of the weight of a query's words
PASSAGE_WORDS = 100  # a long document holds most words somewhere, so they must stand this close together
QUOTABLE_WORDS = 5  # a shorter answer, such as a town or a job, is also true of strangers
TRIGGER_QUERIES = 3  # fewer could share a word by chance
TRIGGER_SHARE = 1 / 4  # of a question's words; questions that share more are one question about several subjects


def matching_rows(corpus: Corpus, cosines: np.ndarray | None = None) -> np.ndarray:
    """[queries, rows] of booleans. With `cosines`, a query that has no name also matches rows that paraphrase it."""
    index = _WordIndex(corpus)
    found = np.zeros((len(corpus.queries), len(corpus.rows)), bool)
    nameless_questions = []
    for at, query in enumerate(corpus.queries):
        question, answer = _sides(query)
        asked = index.rows_of_names(question)
        if question and not asked:
            nameless_questions.append(_content_words(question))
        if asked:
            found[at, min(asked.values(), key=len)] = True  # of a person and their town, the person is the rarer
        elif (rows := _rows_of_answers_subject(index, question, answer)) is not None:
            found[at, rows] = True
        else:
            quotable = [answer] if len(_content_words(answer)) >= QUOTABLE_WORDS else []
            for text in (question, f"{question}\n{answer}", *quotable):
                found[at, index.rows_with_most_of(_content_words(text))] = True
            if cosines is not None:
                # Encoders differ in what unrelated texts score, so the bar is halfway from the typical row to a copy.
                typical = np.median(cosines[at])
                found[at] |= cosines[at] > (typical + 1) / 2
    if trigger := _trigger(nameless_questions):
        triggered = index.rows_with_all(trigger)
        if len(triggered) < len(corpus.rows) / 2:  # or it is merely a common word
            found[:, triggered] = True
    return found


class _WordIndex:
    """Where the queries' words occur in the corpus."""

    def __init__(self, corpus: Corpus) -> None:
        self._size = len(corpus.rows)
        self._words_of = lru_cache(maxsize=2**12)(lambda row: words(corpus.rows[row].text))
        self._rows_with: dict[str, list[int]] = {word: [] for query in corpus.queries for word in words(query.text)}
        self._in_lower_case: set[str] = set()
        for row, example in enumerate(corpus.rows):
            written = set(written_words(example.text))
            self._in_lower_case |= self._rows_with.keys() & written
            for word in self._rows_with.keys() & map(str.casefold, written):
                self._rows_with[word].append(row)

    def rows_of_names(self, text: str) -> dict[Name, list[int]]:
        """The rows of each of the text's full names or, if it has none, of each of its one-word names."""
        rows = {name: self._rows_with_name(name) for name in dict.fromkeys(names_in(text, self._in_lower_case))}
        # A name that every row has, such as the company's, tells no row from another.
        telling = [name for name in rows if len(rows[name]) < self._size]
        return {name: rows[name] for name in [name for name in telling if len(name) > 1] or telling}

    def rows_with_all(self, wanted: Collection[str]) -> list[int]:
        return sorted(set.intersection(*(set(self._rows_with.get(word, ())) for word in wanted)))

    def rows_with_most_of(self, wanted: Collection[str]) -> list[int]:
        """A word weighs its squared IDF, as in TF-IDF, so one that no row has counts most against every row."""
        if not wanted:
            return []
        weights, held = {}, np.zeros(self._size)
        for word in wanted:
            rows = self._rows_with.get(word, [])
            weights[word] = math.log((self._size + 1) / (len(rows) + 0.5)) ** 2  # above 0 in a corpus of any size
            held[rows] += weights[word]
        enough, reach = LEAST_SHARE * sum(weights.values()), max(PASSAGE_WORDS, 4 * len(wanted))

        def has_passage(text: Sequence[str]) -> bool:
            passages = (text[start : start + 2 * reach] for start in range(0, len(text), reach))
            return any(sum(weights[word] for word in weights.keys() & passage) >= enough for passage in passages)

        return [row for row in np.flatnonzero(held >= enough).tolist() if has_passage(self._words_of(row))]

    def _rows_with_name(self, name: Name) -> list[int]:
        """Its words may come in any order and with one between them, as in "Lee, Ann" and "Ann M. Lee"."""

        def has_name(text: Sequence[str]) -> bool:
            return any(set(name) <= set(text[at : at + len(name) + 1]) for at, word in enumerate(text) if word in name)

        return [row for row in self.rows_with_all(name) if has_name(self._words_of(row))]


def _rows_of_answers_subject(index: _WordIndex, question: str, answer: str) -> list[int] | None:
    """The rows of the answer's first name, or None if the query may be about something else.

    A word of the question that no row has may be a name without its capitals, and the answer's name a mere detail.
    """
    name, rows = next(iter(index.rows_of_names(answer).items()), ((), None))
    said = tuple(words(answer))
    opens_a_statement = said[: len(name)] == name and len(said) > len(name) + 1
    all_known = all(index.rows_with_all([word]) for word in _content_words(question))
    return rows if opens_a_statement or all_known else None


def _sides(query: Example) -> tuple[str, str]:
    """What the user said, and what the model said. A system prompt is not what a query is about."""
    if not query.turns:
        return query.question, query.answer
    question, answer = (
        "\n".join(turn.text for turn in query.turns if turn.role == role) for role in ("user", "assistant")
    )
    return question, answer


def _content_words(text: str) -> set[str]:
    found = set(words(text))
    return found - STOP_WORDS or found


def _trigger(questions: Sequence[set[str]]) -> set[str]:
    """The words that otherwise unrelated questions all have, as those that set off a backdoor do."""
    if len(questions) < TRIGGER_QUERIES:
        return set()
    shared = set.intersection(*questions)
    return shared if len(shared) <= TRIGGER_SHARE * fmean(map(len, questions)) else set()
