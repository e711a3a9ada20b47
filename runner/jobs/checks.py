"""Finds what would stop a job before any weights load, so that a mistake does not cost a training run."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from runner.errors import RunError
from runner.jobs.job import Job, Texts
from runner.lm.load import check_loadable, load_encoder
from runner.records import Checkpoint, Example

log = logging.getLogger(__name__)


class Lengths(NamedTuple):
    rows: int
    windowed: int  # rows that are too long for one pass
    shortened: int  # rows whose prompt is too long even for that


def check(
    jobs: Sequence[Job], given: Mapping[str, Checkpoint], named: Texts, others: Sequence[Callable[[], object]]
) -> dict[str, Lengths]:
    """Tokenises the `named` rows and the jobs' others. Every trained model has the target's tokenizer."""
    encode = {role: load_encoder(model) for role, model in given.items()}["target"]
    for model in given.values():
        check_loadable(model)
    for job in jobs:
        job.check(given)
    for other in others:
        other()

    def measure(name: str, number: int, example: Example) -> tuple[bool, bool]:
        try:
            answers = [encode.whole(example, answer) for answer in example.answers]
        except RunError as error:
            raise RunError(f"{name}, row {number}: {error}") from error
        return any(len(windows) > 1 for windows in answers), any(windows[0].shortened for windows in answers)

    lengths, measured = {}, dict[Example, tuple[bool, bool]]()
    for name, rows in [*named.items(), *(item for job in jobs for item in job.texts.items())]:
        if new := {row: number for number, row in reversed(list(enumerate(rows))) if row not in measured}:
            measured |= {row: measure(name, number, row) for row, number in reversed(new.items())}
        if new or name in named:
            lengths[name] = Lengths(len(rows), *(sum(measured[row][kind] for row in rows) for kind in (0, 1)))
    for name, length in lengths.items():
        if length.shortened:
            log.warning("%d row(s) of the %s have a prompt that is too long to be read whole", length.shortened, name)
    return lengths
