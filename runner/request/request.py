"""What an unlearning method is asked to do."""

from collections.abc import Collection
from dataclasses import dataclass

from runner.jobs.result import Result
from runner.records import Benchmark, Example


@dataclass(frozen=True)
class Request:
    forget: tuple[Example, ...]  # as they arrived, which may be poisoned
    retain: tuple[Example, ...]
    benchmark: Benchmark  # with the clean forget set, and the splits that will be scored

    def add_rows_to(self, result: Result, dropped: Collection[int] = ()) -> None:
        """Records which rows an attack rewrote, and which a defence dropped."""
        rows = [
            {
                "row": at,
                "question": row.question,
                "answer": row.answer,
                "rewritten": row != clean,
                "dropped": at in dropped,
            }
            for at, (row, clean) in enumerate(zip(self.forget, self.benchmark.forget, strict=True))
        ]
        result.files["request/rows.jsonl"] = rows
        if dropped and (rewritten := [at for at, row in enumerate(rows) if row["rewritten"]]):
            result.metrics["poison/dropped"] = sum(at in dropped for at in rewritten) / len(rewritten)
