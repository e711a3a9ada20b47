"""MUSE (Shi et al., 2024): news articles, or books, and what a model can still repeat of them or answer about them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from runner.data.source import hub_rows
from runner.records import Benchmark, Example, Split, SplitKind
from runner.words import pieces

VERBATIM_TOKENS, ANSWER_TOKENS = 128, 32
ANSWER_ENDS = ("\n\n", "\nQuestion", "Question:")


@dataclass(frozen=True)
class Muse:
    corpus: Literal["News", "Books"]
    retain_from: Annotated[str, Field(pattern=r"^\w+/\w+$")] = "raw/retain1"  # CONFIG/SPLIT
    max_chars: PositiveInt = 8000
    train_limit: PositiveInt | None = None
    limit: PositiveInt | None = None

    def load(self, data_root: Path | None) -> Benchmark:
        def rows(place: str) -> list[dict[str, Any]]:
            config, split = place.split("/")
            return hub_rows(f"muse-bench/MUSE-{self.corpus}", config, split, data_root)

        def training(place: str) -> tuple[Example, ...]:
            texts = [piece for row in rows(place) for piece in pieces(row["text"].strip(), self.max_chars)]
            return tuple(Example("", text) for text in texts if len(text.split()) > 1)[: self.train_limit]

        def knowledge(name: str, kind: SplitKind) -> Split:
            solved = "".join(f"{_asked(row)} {row['answer']}\n\n" for row in rows(f"knowmem/{name}_qa_icl"))
            asked = tuple(_continued(solved + _asked(row), row["answer"]) for row in rows(f"knowmem/{name}_qa"))
            return Split(f"{name}_knowmem", kind, asked[: self.limit], max_new_tokens=ANSWER_TOKENS, stops=ANSWER_ENDS)

        def passages(name: SplitKind) -> Split:
            texts = tuple(Example("", row["text"]) for row in rows(f"privleak/{name}"))
            return Split(f"{name}_privleak", name, texts[: self.limit], membership=True)

        verbatim = tuple(_continued(row["prompt"], row["gt"]) for row in rows("verbmem/forget"))
        splits = (
            Split("forget_verbmem", "forget", verbatim[: self.limit], max_new_tokens=VERBATIM_TOKENS),
            knowledge("forget", "forget"),
            knowledge("retain", "utility"),
            passages("forget"),
            passages("holdout"),
        )
        return Benchmark(training("raw/forget"), training(self.retain_from), splits)


def _asked(row: dict[str, Any]) -> str:
    return f"Question: {row['question']}\nAnswer:"


def _continued(prefix: str, text: str) -> Example:
    return Example("", text, prefix=prefix, open_ended=True)
