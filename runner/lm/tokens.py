"""The one place where text becomes tokens, and where it is decided which of them are scored."""

import re
from collections.abc import Sequence
from typing import Any

from runner.errors import RunError
from runner.lm.template import frame
from runner.records import Example, PromptFormat, Tokens


class Encoder:
    def __init__(self, tokenizer: Any, prompts: PromptFormat, context: int | None = None) -> None:
        self.tokenizer = tokenizer
        self.context = context
        self.max_length = min(prompts.max_length, context or prompts.max_length)
        self._frame = frame(tokenizer, prompts)
        self._encoded: dict[tuple[str, str], Tokens] = {}

        added = tokenizer.added_tokens_decoder
        self._control = re.compile(
            "|".join(re.escape(token.content) for token in added.values() if token.special) or "(?!)"
        )
        closing = (index for index in self._ids(self._frame.after) if index in added and added[index].content.strip())
        self.end_of_turn: int = next(closing, tokenizer.eos_token_id)
        if self.end_of_turn is None:
            raise RunError("the model's tokenizer has no end-of-sequence token, and its template closes with none")
        self.stop_tokens = frozenset({self.end_of_turn, tokenizer.eos_token_id} - {None})

        # A chat template writes its own BOS.
        bos = [tokenizer.bos_token_id]
        adds_bos = not self._frame.chat and tokenizer.encode("a")[:1] == bos
        self._start = bos if adds_bos and self._ids(self._frame.before)[:1] != bos else []

    def __call__(self, example: Example, answer: str | None = None) -> Tokens:
        """Tokens of the example's question with its own answer, or with another one."""
        texts = (example.question, example.answer if answer is None else answer)
        if texts not in self._encoded:
            self._encoded[texts] = self._encode(*texts)
        return self._encoded[texts]

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False)

    def _encode(self, question: str, answer: str) -> Tokens:
        if not answer.strip():
            raise RunError("the answer is empty")
        if self._frame.trims:
            question, answer = question.strip(), answer.strip()
        # A space belongs to the word after it, so a prompt's trailing spaces open the answer.
        between = self._frame.between.rstrip(" ")
        answer = self._frame.between[len(between) :] + answer
        prompt_ids, answer_ids = self._tokenise(self._frame.before, question, between, answer)
        prompt_ids, answer_ids = self._start + prompt_ids, [*answer_ids, self.end_of_turn]

        room = self.max_length - len(prompt_ids)
        if not prompt_ids:
            raise RunError("the prompt is empty")
        if room < 1:
            raise RunError(
                f"no answer token is left after truncation: the prompt has {len(prompt_ids)} tokens "
                f"and the limit is {self.max_length} (model.max_length, or the model's context)"
            )
        return Tokens(tuple(prompt_ids), tuple(answer_ids[:room]), truncated=len(answer_ids) > room)

    def _tokenise(self, before: str, question: str, between: str, answer: str) -> tuple[list[int], list[int]]:
        if self._control.search(question):
            prompt = self._ids(before) + self._ids(question, literal=True) + self._ids(between)
        else:
            prompt = self._ids(before + question + between)
            joint = self._ids(before + question + between + answer)
            if joint[: len(prompt)] == prompt and not self._control.search(answer):
                return prompt, joint[len(prompt) :]
        # The answer spells a control token or would merge into the prompt. The prompt must stay
        # as the model sees it when it generates, so the answer is tokenised on its own.
        return prompt, self._ids(answer, literal=True)

    def _ids(self, text: str, literal: bool = False) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=literal, verbose=False)
