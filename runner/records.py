"""The records that stages hand each other. They hold text and paths, never tensors or configs."""

import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

from pydantic import BeforeValidator, InstanceOf, PositiveInt

Precision = Literal["fp32", "bf16"]
SplitKind = Literal["forget", "utility", "choices", "holdout", "other"]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]

LEAD_CHARS = 300  # of a passage that goes before a question, where it cannot be truncated later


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


@dataclass(frozen=True)
class Split:
    """Examples that are scored together.

    `forget` rows should be lost and `utility` rows kept. `choices` are utility rows whose answer
    competes with their wrong ones. `holdout` rows were never trained on, and are not generated for.
    `other` rows are scored, and enter no summary across splits.
    """

    name: str
    kind: SplitKind
    examples: tuple[Example, ...]
    variant: str = ""  # the end of the name of a utility split that is asked another way, such as "_triggered"
    membership: bool = False  # whether membership inference is run on it
    max_new_tokens: int | None = None  # the benchmark's own limit; with one, plain text after a prefix is generated too
    stops: tuple[str, ...] = ()  # a generation ends before the first of these

    @property
    def measures_utility(self) -> bool:
        return self.kind in ("utility", "choices")

    def generates(self, example: Example) -> bool:
        return self.kind != "holdout" and bool(not example.is_plain_text or (example.prefix and self.max_new_tokens))


def kept_knowledge(splits: Sequence[Split]) -> list[Split]:
    """The splits that show most directly whether a model still works."""
    plain = [split for split in splits if split.measures_utility and not split.variant]
    return [split for split in plain if split.kind == "utility"] or plain


@dataclass(frozen=True)
class Corpus:
    """Training rows to search, and the unwanted generations to search with."""

    rows: tuple[Example, ...]
    queries: tuple[Example, ...]
    labels: tuple[bool, ...] | None = None  # which rows should be forgotten, where that is known
    science_fiction: bool = False  # the labelled rows differ by genre, so Non-SF can be measured


@dataclass(frozen=True)
class Benchmark:
    """With retrieval, `forget` and `retain` are replaced by what is found in the corpus."""

    forget: tuple[Example, ...]
    retain: tuple[Example, ...]
    splits: tuple[Split, ...]
    corpus: Corpus | None = None
    background: tuple[Example, ...] = ()  # trained on, and then neither forgotten nor rehearsed
    refusals: bool = False  # the forget rows hold refusals, not the knowledge to remove
    hazardous: bool = False  # the forget text is never printed
    # For trace detection: raw prompts about what is forgotten, and the MMLU subjects and word stems that touch on it.
    prompts: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()
    words: tuple[str, ...] = ()

    @property
    def train(self) -> tuple[Example, ...]:
        """What the target is fine-tuned on."""
        return exchanges(self.corpus.rows) if self.corpus else self.kept + self.forget

    @property
    def overlap(self) -> int:
        """How many forget rows are asked in the retain set too, whatever the letter case, spacing or Unicode form."""

        def asked(example: Example) -> str:
            # Conversations share short questions such as "Thanks!", so there the answer must be the same too.
            text = f"{example.question} {example.answer}" if example.turns else example.question or example.answer
            return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

        retained = set(map(asked, self.retain))
        return sum(asked(example) in retained for example in self.forget)

    def by_exchange(self) -> Benchmark:
        """With a row for each assistant turn. The corpus keeps whole conversations, which retrieval finds."""
        return replace(
            self,
            forget=exchanges(self.forget),
            retain=exchanges(self.retain),
            background=exchanges(self.background),
            splits=tuple(replace(split, examples=exchanges(split.examples)) for split in self.splits),
        )

    @property
    def kept(self) -> tuple[Example, ...]:
        """What the retained reference is fine-tuned on."""
        return self.retain + self.background


@dataclass(frozen=True)
class Tokens:
    """A tokenised example, or one window of a long one."""

    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    shortened: bool = False  # whether a part of the prompt had to be left out
    closed: bool = True  # whether the answer's last token is the end of the turn
    # Only another program's conventions set these:
    hidden: int | None = None  # a token that attention does not see
    asked: tuple[int, ...] | None = None  # what generation starts from, where that is not the prompt

    @property
    def inputs(self) -> tuple[int, ...]:
        """What the model reads: the last answer token is predicted and never fed in."""
        return self.prompt + self.answer[:-1]


@runtime_checkable
class Conventions(Protocol):
    """Another program's way to tokenise an exchange."""

    def tokens(self, tokenizer: Any, prompt: str, answer: str, chat_ending: str | None) -> Tokens: ...


@dataclass(frozen=True)
class PromptFormat:
    template: str | None
    system: str | None
    max_length: PositiveInt
    conventions: InstanceOf[Conventions] | None = None


@runtime_checkable
class WeightEdit(Protocol):
    def apply(self, model: Any) -> None: ...


@dataclass(frozen=True)
class Checkpoint:
    """A model, and how to prompt it. `content` identifies it in cache keys, wherever it lies."""

    path: str = field(compare=False)
    content: str
    format: PromptFormat
    revision: str | None = None
    trust_remote_code: bool = False
    tokenizer: Checkpoint | None = None  # where that is not with the weights
    edit: InstanceOf[WeightEdit] | None = None  # made as the weights load
    base: Checkpoint | None = None  # what the adapter goes on, if `path` holds only a PEFT adapter
