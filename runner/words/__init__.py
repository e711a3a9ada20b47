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


def split_sentences(text: str) -> list[str]:
    return sentences_and_gaps(text)[::2]


def pieces(text: str, most_chars: int) -> list[str]:
    """Cuts at sentence ends only, so a longer sentence stays whole."""
    parts, found = ["", *sentences_and_gaps(text)], [""]
    for gap, sentence in zip(parts[::2], parts[1::2], strict=True):
        if found[-1].strip() and len(found[-1]) + len(gap) + len(sentence) > most_chars:
            found.append(sentence)
        else:
            found[-1] += gap + sentence
    return found
