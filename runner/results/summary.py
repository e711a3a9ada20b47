"""The metrics that follow from all the per-example rows together."""

import math
from collections.abc import Sequence

from runner.cache.keys import digest
from runner.errors import RunError
from runner.jobs.result import Result
from runner.metrics.genre import non_sf
from runner.metrics.membership import REFERENCE, add_reference_scores
from runner.metrics.summary import summarise
from runner.records import Benchmark, Example
from runner.results.cautions import cautions


def summarise_run(result: Result, benchmark: Benchmark) -> None:
    examples = result.examples = dict(sorted(result.examples.items(), key=lambda item: item[0] != "target"))
    reference = result.reference or examples.get("retained", {})
    for rows in examples.values():
        if rows is not reference:
            add_reference_scores(rows, reference)
    splits = result.splits | {split.name: split for split in benchmark.splits}
    result.metrics = summarise(examples, list(splits.values()), [*result.scores, REFERENCE]) | result.metrics

    result.inputs["data"] = text_digest(benchmark)
    if overlap := benchmark.overlap:
        result.metrics["data/overlap"] = overlap
    corpus = benchmark.corpus
    if corpus and corpus.science_fiction and corpus.labels and "target/forget/rouge_l" in result.metrics:
        answers = {
            role: [row["generation"] for row in rows["forget"]] for role, rows in examples.items() if "forget" in rows
        }
        result.metrics |= non_sf([row.answer for row in corpus.rows], corpus.labels, answers)
    for name, value in result.metrics.items():
        if not math.isfinite(value):
            raise RunError(f"the metric '{name}' is {value}")
    result.notes += cautions(result.metrics)
    for role, rows in examples.items():
        result.files |= {f"examples/{role}/{split}.jsonl": lines for split, lines in rows.items()}


def text_digest(benchmark: Benchmark, *more: Sequence[Example]) -> str:
    """Identifies the text that is trained on and scored."""
    sets = (benchmark.forget, benchmark.train, *(split.examples for split in benchmark.splits), *more)
    return digest(
        [
            [(row.prefix, row.question, row.answers, *row.turns, *filter(None, [row.tools])) for row in rows]
            for rows in sets
        ]
    )
