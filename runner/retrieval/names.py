"""Finds the names of people, places and things in a text, by their capital letters."""

import unicodedata
from collections.abc import Container, Iterator

import regex
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from runner.words import WORD, split_sentences, words

Name = tuple[str, ...]  # its words, in lower case

# The library's list lacks the forms of "do", and what an apostrophe leaves of "she's" and "don't".
STOP_WORDS = ENGLISH_STOP_WORDS | {"does", "did", "s", "t"}
TITLES = frozenset({"mr", "mrs", "ms", "miss", "dr", "doctor", "prof", "professor", "sir", "dame"})
CAPITALISED = r"\p{Lu}[\p{Lu}\p{Ll}\p{M}\p{N}]*"
CAPITALISED_RUN = regex.compile(rf"(?<![\p{{Lu}}\p{{Ll}}\p{{N}}]){CAPITALISED}(?:(?:\.? |['\p{{Pf}}-]){CAPITALISED})*")
LONGEST_BARE_NAME = 3  # words; a longer sentence with no lower-case word is a heading, whose capitals mean nothing


def written_words(text: str) -> list[str]:
    """With their capitals."""
    return WORD.findall(unicodedata.normalize("NFKC", text))


def names_in(text: str, in_lower_case: Container[str]) -> Iterator[Name]:
    """`in_lower_case` has the words that are known to be written without a capital too."""

    def ordinary(word: str) -> bool:
        return word in STOP_WORDS or word in in_lower_case

    for sentence in split_sentences(unicodedata.normalize("NFKC", text)):
        written = written_words(sentence)
        if len(written) > LONGEST_BARE_NAME and all(word[0].isupper() for word in written):
            continue
        for run in CAPITALISED_RUN.finditer(sentence):
            name = words(run[0])
            # Any word has a capital at the start of a sentence. There it is kept only as a likely first name.
            opens_sentence = not WORD.search(sentence[: run.start()].rpartition(":")[2])
            if opens_sentence and (len(name) != 2 or ordinary(name[0])):
                name = name[1:]
            name = [word for word in name if len(word) > 1 and word not in TITLES]
            while len(name) > 2 and ordinary(name[0]):
                name = name[1:]
            if len(name) > 1 or (name and not ordinary(name[0])):
                yield tuple(name)
