"""A model by its content, how it is prompted, and the tokens that it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import InstanceOf, PositiveInt

Precision = Literal["fp32", "bf16"]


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
