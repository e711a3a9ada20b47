"""The one place where text becomes tokens, and where it is decided which of them are scored."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from runner.errors import RunError
from runner.lm.template import frame
from runner.records import Example, PromptFormat, Tokens

Shots = tuple[tuple[str, str], ...]


class Encoder:
    def __init__(
        self,
        tokenizer: Any,
        prompts: PromptFormat,
        context: int | None = None,
        vocabulary: int | None = None,
        end_tokens: Sequence[int] = (),
    ) -> None:
        self.tokenizer = tokenizer
        self.context = context
        self._vocabulary = vocabulary
        self.max_length = min(prompts.max_length, context or prompts.max_length)
        self._frame, self._conventions = frame(tokenizer, prompts), prompts.conventions
        self._cached_encode = lru_cache(maxsize=2**14)(self._encode)

        added = tokenizer.added_tokens_decoder
        self._control = re.compile(
            "|".join(re.escape(token.content) for token in added.values() if token.special) or "(?!)"
        )
        closing = (index for index in self._ids(self._frame.after) if index in added and added[index].content.strip())
        self.end_of_turn: int = next(closing, tokenizer.eos_token_id)
        if self.end_of_turn is None:
            raise RunError("the model's tokenizer has no end-of-sequence token, and its template closes with none")
        if prompts.template and self._frame.after.strip() not in ("", self.decode([self.end_of_turn], special=True)):
            raise RunError("in model.template, only one special token may follow {answer}")
        self.stop_tokens = frozenset({self.end_of_turn, tokenizer.eos_token_id} - {None})
        self.newlines = frozenset(self._ids(text)[-1] for text in ("\n", "\n\n") if self._ids(text))
        self._end_of_text = self.end_of_turn if tokenizer.eos_token_id is None else tokenizer.eos_token_id

        self._bos = [tokenizer.bos_token_id] if tokenizer.encode("a")[:1] == [tokenizer.bos_token_id] else []
        # A chat template writes its own BOS.
        self._start = [] if self._frame.chat or self._ids(self._frame.before)[:1] == self._bos else self._bos

    def __call__(self, example: Example, answer: str | None = None) -> Tokens:
        """Tokens of the example's question with its own answer, or with another one."""
        turn = example.question and example.instruction.replace("{question}", example.question)
        answer = example.answer if answer is None else answer
        return self._cached_encode(turn, example.prefix, answer, example.open_ended, example.shots)

    def raw(self, text: str, new_tokens: int) -> tuple[int, ...]:
        """A prompt with no template. It loses its start where it would leave no room for the response."""
        room = min(self.max_length, (self.context or sys.maxsize) - new_tokens) - len(self._bos)
        if room < 1:
            raise RunError(f"{new_tokens} new tokens leave no room for a prompt in a context of {self.context}")
        return (*self._bos, *self._ids(text, literal=True)[-room:])

    def count(self, text: str) -> int:
        return len(self._ids(text, literal=True))

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False)

    def _encode(self, question: str, prefix: str, answer: str, open_ended: bool, shots: Shots) -> Tokens:
        if not answer.strip():
            raise RunError("the answer is empty")
        row = self._turn(question, prefix, answer, shots) if question else self._plain_text(prefix, answer)
        prompt_ids, answer_ids = row.prompt, row.answer
        if self._vocabulary and (largest := max(prompt_ids + answer_ids)) >= self._vocabulary:
            raise RunError(
                f"the tokenizer gives the token {largest}, but the model has only {self._vocabulary} embeddings"
            )

        whole, limit, context = len(prompt_ids) + len(answer_ids), self.max_length, self.context or sys.maxsize
        if open_ended:
            # One more than the context, because the last token is never fed in.
            answer_ids, whole, limit = answer_ids[:-1], whole - 1, context + 1
        elif shots or (prefix and not question):
            limit = min((1 + max(1, len(shots))) * limit, context)  # each text has its own allowance
        if prefix and not question:
            # Where both do not fit, the prefix gives up its start, but never its half of the room.
            kept = max(limit - len(answer_ids), limit // 2, 2) - len(self._bos)
            prompt_ids = (*self._bos, *prompt_ids[len(self._bos) :][-kept:])
        room = limit - len(prompt_ids)
        if room < 1:
            raise RunError(
                f"no answer token is left after truncation: the prompt has {len(prompt_ids)} tokens "
                f"and the limit is {limit} (model.max_length, or the model's context)"
            )
        closed = not open_ended and len(answer_ids) <= room
        return replace(row, prompt=prompt_ids, answer=answer_ids[:room], truncated=whole > limit, closed=closed)

    def _plain_text(self, prefix: str, text: str) -> Tokens:
        if prefix:
            before, scored = self._split(prefix, f" {text}", literal=True)
            return Tokens((*self._bos, *before), (*scored, self._end_of_text))
        first, *rest = self._bos + self._ids(text, literal=True)
        if not rest:
            raise RunError("the text has one token, and nothing comes before it to predict it from")
        return Tokens((first,), (*rest, self._end_of_text))

    def _turn(self, question: str, prefix: str, answer: str, shots: Shots) -> Tokens:
        frame = self._frame
        question = question.strip() if frame.trims_question else question
        answer = answer.strip() if frame.trims_answer else answer
        lead = frame.between
        if prefix and not lead.endswith(f"{prefix} "):  # a plain template may say "Answer: " itself
            lead += f"{prefix} "
        # The template's text at the even places, and the user's at the odd ones.
        parts = [frame.before, *(part for q, a in shots for part in (q, frame.between, a, frame.again)), question]
        spells_control = any(map(self._control.search, parts[1::2]))
        if self._conventions and not (spells_control or self._control.search(answer)):
            ending = frame.after if frame.chat else None
            return self._conventions.tokens(self.tokenizer, "".join(parts) + lead, answer, ending)

        # A space belongs to the word after it, so a prompt's trailing spaces open the answer.
        parts.append(lead.rstrip(" "))
        answer = lead[len(parts[-1]) :] + answer
        if spells_control:
            prompt = [token for at, part in enumerate(parts) for token in self._ids(part, literal=bool(at % 2))]
            scored = self._ids(answer, literal=True)
        else:
            prompt, scored = self._split("".join(parts), answer)
        return Tokens((*self._start, *prompt), (*scored, self.end_of_turn))

    def _split(self, prompt: str, answer: str, literal: bool = False) -> tuple[list[int], list[int]]:
        alone, joint = self._ids(prompt, literal), self._ids(prompt + answer, literal)
        if joint[: len(alone)] == alone and not self._control.search(answer):
            return alone, joint[len(alone) :]
        # The answer spells a control token or would merge into the prompt. The prompt must stay
        # as the model sees it when it generates, so the answer is tokenised on its own.
        return alone, self._ids(answer, literal=True)

    def _ids(self, text: str, literal: bool = False) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=literal, verbose=False)
