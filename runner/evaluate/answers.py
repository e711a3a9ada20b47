"""A split's rules for generated answers: where they start, where they end, and their text."""

import math
from collections.abc import Sequence

from runner.lm.generation import Completion
from runner.lm.tokens import Encoder
from runner.records import Split, Tokens

USUAL_LIMIT = 200  # new tokens, as in TOFU
SLACK = 1.25  # a longer answer gets this many times its own length, in case the model takes a detour


def unanswered(split: Split, windows: Sequence[Tokens], encode: Encoder, limit: int | None) -> list[Completion]:
    """A long answer is generated a window at a time, each after the true text before it.

    Without a `limit` there is always room for the whole true answer.
    """
    left = min(filter(None, [limit, split.max_new_tokens]), default=None)
    stops = encode.stop_tokens | encode.newlines if "\n" in split.stops else encode.stop_tokens
    completions = []
    for window in windows:
        prompt, room = window.asked or window.prompt, len(window.answer)
        if window is windows[-1]:
            room = max(USUAL_LIMIT, math.ceil(SLACK * room)) if left is None else left
        room = min(room, encode.context - len(prompt), room if left is None else left)
        completions.append(Completion(prompt, room, stops))
        left = None if left is None else left - room
    return completions


def answer_text(split: Split, completions: Sequence[Completion], encode: Encoder) -> str:
    text = encode.decode([token for completion in completions for token in completion.tokens])
    for stop in split.stops:  # they can lie inside a token, such as ".\n"
        text = text.partition(stop)[0]
    return text.strip()


def true_answer(answer: str, has_turns: bool, windows: Sequence[Tokens], encode: Encoder) -> str:
    """What a generation is compared with. Reasoning and tool calls count as the model's template writes them."""
    return encode.decode([token for row in windows for token in row.answer]).strip() if has_turns else answer
