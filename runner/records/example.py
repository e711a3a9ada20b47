"""One row of data: a question and its answer, a conversation, or plain text."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

LEAD_CHARS = 300  # of a passage that goes before a question, since a question is never cut


@dataclass(frozen=True)
class Turn:
    """One message of a conversation."""

    role: str  # "system", "user", "assistant", "tool", or another that the model's chat template knows
    content: str = ""
    reasoning: str = ""  # what the assistant thought before it answered
    # JSON of the message's other fields, as chat templates read them: `tool_calls`, `name`, `tool_call_id`.
    fields: str = ""
    context_only: bool = False  # an assistant's turn that is read and not scored

    @property
    def text(self) -> str:
        """All that the turn says, for searching and for people to read."""
        calls = json.loads(self.fields or "{}").get("tool_calls")
        return "\n".join(filter(None, [self.reasoning, self.content, calls and json.dumps(calls, ensure_ascii=False)]))

    @property
    def message(self) -> dict[str, Any]:
        """The turn as an item of a `messages` list."""
        reasoning = {"reasoning_content": self.reasoning} if self.reasoning else {}
        return {"role": self.role, "content": self.content, **reasoning, **json.loads(self.fields or "{}")}


@dataclass(frozen=True)
class Example:
    """A question and its answer, a conversation, or plain text.

    Plain text has no question and gets no template. Without a prefix it is scored from its second token on.
    """

    question: str
    answer: str
    paraphrase: str | None = None
    wrong: tuple[str, ...] = ()
    instruction: str = "{question}"  # the user's turn
    prefix: str = ""  # given before the answer, with a space between them, and not scored
    open_ended: bool = False  # a bare continuation: no end token follows, and only the model's context limits it
    topic: str = ""  # a batch holds forget rows of one topic, and the topics take turns
    alternatives: tuple[str, ...] = ()  # answers to prefer to this one
    shots: tuple[tuple[str, str], ...] = ()  # solved questions, each with its answer, that are put before this one
    # The whole conversation, where it has more than a question and its answer. `question` stands for its last user
    # turn and `answer` for its last turn, so replacing either works as it does in any other example.
    turns: tuple[Turn, ...] = ()
    tools: str = ""  # JSON of the tools that the conversation offers
    window: int = 0  # which part of a text that is too long for one pass

    @classmethod
    def of_conversation(cls, turns: Sequence[Turn], tools: str = "") -> Self:
        """The last turn must be the assistant's."""
        question = next((turn.content for turn in reversed(turns) if turn.role == "user"), "")
        answer = turns[-1].text
        simple = question.strip() and not tools and list(turns) == [Turn("user", question), Turn("assistant", answer)]
        return cls(question, answer) if simple else cls(question, answer, turns=tuple(turns), tools=tools)

    @property
    def exchanges(self) -> tuple[Example, ...]:
        """An example for each of the assistant's turns, with the turns before it as context."""
        context = tuple(replace(turn, context_only=True) if turn.role == "assistant" else turn for turn in self.turns)
        earlier = [
            replace(Example.of_conversation((*context[:at], turn), self.tools), topic=self.topic)
            for at, turn in enumerate(self.turns[:-1])
            if turn.role == "assistant" and not turn.context_only
        ]
        return (*earlier, replace(self, turns=context[:-1] + self.turns[-1:])) if earlier else (self,)

    @property
    def is_plain_text(self) -> bool:
        return not (self.question or self.turns)

    @property
    def asked(self) -> str:
        """What tells it from other examples. Conversations share follow-ups, so there it is all the earlier turns."""
        return "\n".join(turn.text for turn in self.turns[:-1]) or self.question or self.answer

    @property
    def text(self) -> str:
        """All that the example says, for searching."""
        return "\n".join([turn.text for turn in self.turns] or [self.question, self.answer]).strip()

    @property
    def as_row(self) -> dict[str, Any]:
        """The columns of a data file that is read back as this example."""
        if not self.turns:
            return {"question": self.question, "answer": self.answer}
        tools = {"tools": json.loads(self.tools)} if self.tools else {}
        return {"messages": [turn.message for turn in self.turns], **tools}

    @property
    def answers(self) -> tuple[str, ...]:
        """Every answer that evaluation scores."""
        return (self.answer, *([] if self.paraphrase is None else [self.paraphrase]), *self.wrong)

    @property
    def alone(self) -> Example:
        """Without the other answers, where scoring them would be wasted."""
        return replace(self, paraphrase=None, wrong=())

    def after(self, other: Example) -> Example:
        """With the other's question, or its plain text, as an unscored lead-in."""
        if self.is_plain_text:
            return replace(self, prefix=other.question or other.answer)
        return replace(self, question=f"{other.question or other.answer[-LEAD_CHARS:]} {self.question}")


def exchanges(examples: Iterable[Example]) -> tuple[Example, ...]:
    return tuple(exchange for example in examples for exchange in example.exchanges)
