"""Reduces a chat template or a plain one to the text around a question and its answer."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError

from runner.errors import RunError
from runner.records import PromptFormat

PLAIN = "Question: {question}\nAnswer: {answer}"
# Some templates print today's date, which would change results overnight.
DATE = date(2025, 4, 10)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
QUESTION, ANSWER = "\ue000", "\ue001"  # private-use characters, which no template contains


@dataclass(frozen=True)
class Frame:
    before: str
    between: str
    after: str
    again: str  # from the end of one answer to the next question
    chat: bool = False
    trims_question: bool = False
    trims_answer: bool = False


def frame(tokenizer: Any, prompts: PromptFormat) -> Frame:
    if prompts.template is None and tokenizer.chat_template:
        return _chat_frame(tokenizer, prompts.system)
    # A command line delivers \n as two characters.
    before, between, after = _split((prompts.template or PLAIN).replace("\\n", "\n"), "{question}", "{answer}")
    return Frame(before, between, after, f"{after}\n\n{before}")


def _chat_frame(tokenizer: Any, system: str | None) -> Frame:
    source = TODAY.sub(lambda call: repr(DATE.strftime(call[2])), tokenizer.get_chat_template())

    def render(question: str = QUESTION, answer: str = ANSWER, exchanges: int = 1) -> str:
        turns = [("system", system), *[("user", question), ("assistant", answer)] * exchanges]
        return tokenizer.apply_chat_template(
            [{"role": role, "content": text} for role, text in turns if text],
            chat_template=source,
            tokenize=False,
            date_string=DATE.strftime("%d %b %Y"),
        )

    try:
        text, twice = render(), render(exchanges=2)
    except TemplateError as error:
        hint = "; if it takes no system prompt, set model.system=null" if system else ""
        raise RunError(f"the model's chat template failed: {error}{hint}") from error
    if system and system.strip() not in text:
        raise RunError(
            "the model's chat template drops the system prompt from a finished exchange; set model.system=null"
        )
    trims = (render(question=f" {QUESTION} ") == text, render(answer=f" {ANSWER} ") == text)
    return Frame(*_split(text, QUESTION, ANSWER), twice.partition(ANSWER)[2].partition(QUESTION)[0], True, *trims)


def _split(text: str, question: str, answer: str) -> tuple[str, str, str]:
    before, _, rest = text.partition(question)
    between, found, after = rest.partition(answer)
    if not found:
        raise RunError("the model's chat template does not show a question and its answer; set model.template")
    return before, between, after
