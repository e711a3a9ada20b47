"""Renders a conversation as the model reads it, and finds the last answer in that text."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from itertools import takewhile
from operator import eq
from typing import Any

from jinja2 import TemplateError

from runner.errors import RunError, one_line

log = logging.getLogger(__name__)

Message = dict[str, Any]  # as `apply_chat_template` takes it

PLAIN = "Question: {question}\nAnswer: {answer}"
DATE = date(2025, 4, 10)  # some templates print today's date, which would change results overnight
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
QUESTION, ANSWER = "\ufdd0", "\ufdd1"  # placeholders: Unicode keeps these code points out of all text
THINK, THOUGHT_END = "<think>", "</think>"
ROLE_SYNONYMS = {"developer": "system", "ipython": "tool", "environment": "tool"}  # for templates that lack them
REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")  # each family reads its own


@dataclass(frozen=True)
class Rendering:
    """A conversation's text, cut where its last answer starts and ends."""

    prompt: str
    answer: str
    ending: str


class PlainTemplate:
    """Text with `{question}` and `{answer}`, written once for each exchange."""

    def __init__(self, text: str) -> None:
        # A command line delivers \n as two characters.
        self._before, _, rest = text.replace("\\n", "\n").partition("{question}")
        self._between, _, self.ending = rest.partition("{answer}")

    def render(self, messages: Sequence[Message], tools: list[Any] | None = None) -> Rendering:
        if tools or any(
            ROLE_SYNONYMS.get(message["role"], message["role"]) == "tool" or "tool_calls" in message
            for message in messages
        ):
            raise RunError("tools and tool calls need a chat template, and this model is prompted without one")
        prompt, previous = "", None
        for message in messages[:-1]:
            if message["role"] == "user":
                prompt += "\n\n" * (previous == "user") + self._before + message["content"]
            elif message["role"] == "assistant":
                prompt += f"{self._between}{message['content']}{self.ending}\n\n"
            else:
                prompt += f"{message['content']}\n\n"
            previous = message["role"]
        if messages[-1].get("reasoning_content"):
            _warn_once("The model is prompted without a chat template, so the rows' reasoning is not read")
        return Rendering(prompt + self._between, messages[-1]["content"], self.ending)


class ChatTemplate:
    """The tokenizer's own template. It renders every conversation whole, so none of its rules is repeated here."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = sorted((token.content for token in tokenizer.added_tokens_decoder.values()), key=len, reverse=True)
        self._added_token = re.compile("|".join(map(re.escape, added)) or "(?!)")
        asked, answered = {"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}
        self._takes_parts = False
        try:  # the templates of multimodal models can skip, or fail on, content that is a plain string
            self._takes_parts = ANSWER not in self._text([asked, answered])
        except RunError:
            self._takes_parts = True
        between, found, self.ending = self._text([asked, answered]).partition(QUESTION)[2].partition(ANSWER)
        if not found:
            raise RunError("the model's chat template does not show a question and its answer; set model.template")
        # What stands between any question and its answer, and between an answer and the next question.
        self.opening = self._shared_start(self._text([asked], open_turn=True).partition(QUESTION)[2], between)
        self.before_next_question = self._text([asked, answered] * 2).partition(ANSWER)[2].partition(QUESTION)[0]

    def render(self, messages: Sequence[Message], tools: list[Any] | None = None) -> Rendering:
        *history, answer = messages
        # Some templates insist on a user's turn, so a greeting is rendered with one after it.
        after = [] if any(message["role"] == "user" for message in history) else [{"role": "user", "content": "?"}]
        text = self._text([*messages, *after], tools)
        marked = self._text([*history, {"role": "assistant", "content": ANSWER}, *after], tools)
        prompt, _, ending = marked.rpartition(ANSWER)
        if not text.startswith(prompt):  # the answer has its own think block, or is a tool call
            prompt = self._shared_start(self._text(history, tools, open_turn=True), text)
        ending = ending if text.endswith(ending) else ""
        written = text[len(prompt) : len(text) - len(ending)]

        for at, message in enumerate(history):
            if message["content"].strip() not in prompt:
                prompt = self._with_turn(at, prompt, [*messages, *after], tools)
        if tools and text == self._text([*messages, *after]):
            _warn_once("The model's chat template does not show tools, so the rows' tool schemas are not read")
        if (thought := _thought(answer)) not in written:
            awaiting = self._text(history, tools, open_turn=True)
            if awaiting.rstrip().endswith(THINK):  # DeepSeek-R1 always thinks, and its template strips past thoughts
                return Rendering(awaiting, f"{thought}\n{THOUGHT_END}\n\n{written.lstrip()}", ending)
            _warn_once("The model's chat template does not show reasoning, so the rows' reasoning is not read")
        if "tool_calls" in answer and written.strip() == answer["content"].strip():
            raise RunError("the model's chat template does not show tool calls, so it cannot render this conversation")
        return Rendering(prompt, written, ending)

    def _with_turn(self, at: int, prompt: str, messages: Sequence[Message], tools: list[Any] | None) -> str:
        """For a prompt that does not have that turn word for word."""
        marked = [*messages[:at], messages[at] | {"content": QUESTION}, *messages[at + 1 :]]
        if QUESTION in self._text(marked, tools) or "tool_calls" in messages[at]:  # the template only rewrites it
            return prompt
        if QUESTION in self._text(marked[:-1], tools, open_turn=True):  # as Mistral's does with a system prompt
            spaces = prompt[len(prompt.rstrip(" ")) :]
            return self._text(messages[:-1], tools, open_turn=True).rstrip(" ") + spaces
        role = messages[at]["role"]
        hint = ", or set model.system=null" if role == "system" else ""
        raise RunError(f"the model's chat template drops the {role} turn: remove it from the row{hint}")

    def _shared_start(self, one: str, other: str) -> str:
        """What both texts start with, without the first half of a special token."""
        end = sum(takewhile(bool, map(eq, one, other, strict=False)))
        split_token = next((token for token in self._added_token.finditer(other) if token.end() > end), None)
        return other[: min(end, split_token.start()) if split_token else end]

    def _text(self, messages: Sequence[Message], tools: list[Any] | None = None, open_turn: bool = False) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                [self._in_every_spelling(message) for message in messages],
                tools=tools,
                add_generation_prompt=open_turn,
                tokenize=False,
                chat_template=_with_fixed_date(self._tokenizer.get_chat_template(tools=tools)),
                date_string=DATE.strftime("%d %b %Y"),
            )
        except (TemplateError, LookupError, TypeError, ValueError) as error:
            has_system = any(message["role"] == "system" for message in messages)
            hint = "; if it takes no system prompt, remove that from the row, or set model.system=null" * has_system
            raise RunError(f"the model's chat template failed: {one_line(error)}{hint}") from error

    def _in_every_spelling(self, message: Message) -> Message:
        if reasoning := message.get("reasoning_content"):
            message = message | dict.fromkeys(REASONING_FIELDS, reasoning)
        if message["role"] in ROLE_SYNONYMS and message["role"] not in str(self._tokenizer.chat_template):
            message = message | {"role": ROLE_SYNONYMS[message["role"]]}
        if self._takes_parts:
            message = message | {"content": [{"type": "text", "text": message["content"]}]}
        return message


def _thought(answer: Message) -> str:
    """The answer's reasoning, from its own field or from a think block in its content."""
    inline, closed, _ = answer["content"].partition(THOUGHT_END)
    return (answer.get("reasoning_content") or (inline.rpartition(THINK)[2] if closed else "")).strip()


@cache
def _with_fixed_date(template: str) -> str:
    return TODAY.sub(lambda call: repr(DATE.strftime(call[2])), template)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
