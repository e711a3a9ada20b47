"""A split's rules for generated answers: where they start, where they end, and their text."""

from runner.lm.generation import Completion
from runner.lm.tokens import Encoder
from runner.records import Split, Tokens


def unanswered(split: Split, row: Tokens, encode: Encoder, max_new_tokens: int) -> Completion:
    prompt = row.asked or row.prompt
    limits = [max_new_tokens, split.max_new_tokens, encode.context - len(prompt)]
    stops = encode.stop_tokens | encode.newlines if "\n" in split.stops else encode.stop_tokens
    return Completion(prompt, min(limit for limit in limits if limit is not None), stops)


def answer_text(split: Split, completion: Completion, encode: Encoder) -> str:
    text = encode.decode(completion.tokens)
    for stop in split.stops:  # they can lie inside a token, such as ".\n"
        text = text.partition(stop)[0]
    return text.strip()
