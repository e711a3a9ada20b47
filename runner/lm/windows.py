"""Cuts a row that is too long for one pass into windows. Together they score each answer token exactly once."""

from dataclasses import replace

from runner.records import Tokens

OVERLAP = 4  # a window starts with the end of the one before: one part in this many, read again and not scored


def windows(row: Tokens, limit: int, least_room: int, kept_start: int, spare: int) -> tuple[Tokens, ...]:
    """Each window has at most `limit` tokens, and starts with the prompt.

    A prompt that leaves the answer less than `least_room` keeps its first `kept_start` tokens and its end. It then
    gives up `spare` more, so that a generated answer has room to be longer than the true one.
    """
    if len(row.prompt) + len(row.answer) <= limit:
        return (row,)
    prompt, surplus = row.prompt, len(row.prompt) + min(len(row.answer), least_room) - limit
    if surplus > 0:
        surplus = len(prompt) + min(len(row.answer) + spare, least_room) - limit
        prompt = prompt[:kept_start] + prompt[kept_start + surplus :]
    room = limit - len(prompt)
    overlap = room // OVERLAP
    starts = [0, *range(room, len(row.answer), room - overlap)]
    return tuple(
        replace(
            row,
            prompt=prompt + row.answer[max(0, start - overlap) : start],
            answer=row.answer[start:end],
            shortened=surplus > 0,
            closed=row.closed and end == len(row.answer),
            asked=None,
        )
        for start, end in zip(starts, [*starts[1:], len(row.answer)], strict=True)
    )
