"""Splits text of any script into words and sentences."""

import unicodedata

import regex

# Scripts that put no spaces between words are split into characters.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
WORD = regex.compile(rf"{UNSPACED}|[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]+", regex.V1)

ABBREVIATION = r"\b(?:\p{Lu}|Mrs?|Ms|Dr|St|Jr|Sr|Mt|No|vs)\."
GAP = regex.compile(
    rf"(\s*\n\s*|(?<=[.!?][\"')\p{{Pf}}]*)(?<!{ABBREVIATION})[^\S\n]+(?=[^\s\p{{Ll}}])|(?<=\p{{Sentence_Terminal}})(?={UNSPACED}))"
)


def words(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def sentences_and_gaps(text: str) -> list[str]:
    """Sentences at the even places and the space between them at the odd ones, so that joining gives `text` back."""
    return GAP.split(text)
