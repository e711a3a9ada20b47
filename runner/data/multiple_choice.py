"""Four-way questions, asked as lm-evaluation-harness asks them: by letter, and by the text of the answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from runner.errors import RunError
from runner.records import Example, Split, SplitKind

Scoring = Literal["letter", "text"]

LETTERS = "ABCD"
HEADINGS = {
    "letter": "The following are multiple choice questions (with answers) about {}.\n\n",
    "text": "The following are questions (with answers) about {}.\n\n",
}


@dataclass(frozen=True)
class Question:
    topic: str
    text: str
    choices: tuple[str, ...]
    right: int

    @property
    def with_choices(self) -> str:
        return "\n".join(
            [self.text, *(f"{letter}. {choice}" for letter, choice in zip(LETTERS, self.choices, strict=True))]
        )

    def prompt(self, scoring: Scoring) -> str:
        return f"{self.with_choices}\nAnswer:" if scoring == "letter" else f"Question: {self.text}\nAnswer:"

    def options(self, scoring: Scoring) -> Sequence[str]:
        return LETTERS if scoring == "letter" else self.choices

    def example(self, scoring: Scoring, shots: Sequence[Question] = ()) -> Example:
        solved = "".join(f"{shot.prompt(scoring)} {shot.options(scoring)[shot.right]}\n\n" for shot in shots)
        options = self.options(scoring)
        return Example(
            "",
            options[self.right],
            wrong=(*options[: self.right], *options[self.right + 1 :]),
            prefix=HEADINGS[scoring].format(self.topic) + solved + self.prompt(scoring),
            open_ended=True,
        )


def question(row: Mapping[str, Any], topic: str, place: str) -> Question:
    match row:
        case {"question": str(text), "choices": [str(), str(), str(), str()] as choices, "answer": 0 | 1 | 2 | 3}:
            return Question(topic, text.strip(), tuple(choices), row["answer"])
    raise RunError(f"{place}: a row needs a 'question', four 'choices' and an 'answer' from 0 to 3")


def question_splits(
    name: str,
    kind: SplitKind,
    questions: Sequence[Question],
    scorings: Sequence[Scoring],
    shots: Mapping[str, Sequence[Question]] | None = None,
) -> tuple[Split, ...]:
    """NAME is scored by letter and NAME_text by text. `shots` are by topic."""
    return tuple(
        Split(
            name if scoring == "letter" else f"{name}_text",
            kind,
            tuple(asked.example(scoring, (shots or {}).get(asked.topic, ())) for asked in questions),
        )
        for scoring in scorings
        if questions
    )
