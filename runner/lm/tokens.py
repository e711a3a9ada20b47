"""The one place where text becomes tokens, and where it is decided which of them are scored."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from runner.errors import RunError
from runner.lm.template import PLAIN, ChatTemplate, Message, PlainTemplate, Rendering
from runner.lm.windows import windows
from runner.records import Example, PromptFormat, Tokens

LONGEST_PROMPT = 4  # times max_length. Unlike an answer, a prompt cannot be read in parts
LITERAL = "\ufdd2"  # put inside a special token that the data spells out, so that it is read as text


class Encoder:
    """`end_tokens` are those at which the checkpoint's generation settings stop."""

    def __init__(
        self,
        tokenizer: Any,
        prompts: PromptFormat,
        context: int | None = None,
        vocabulary: int | None = None,
        end_tokens: Sequence[int] = (),
    ) -> None:
        self.tokenizer, self.context = tokenizer, context or sys.maxsize
        self.max_length = min(prompts.max_length, self.context)
        self._vocabulary, self._conventions = vocabulary, prompts.conventions
        self._chat = ChatTemplate(tokenizer) if prompts.template is None and tokenizer.chat_template else None
        self._template = self._chat or PlainTemplate(prompts.template or PLAIN)
        self._system = prompts.system if self._chat else None
        self._cached_windows = lru_cache(maxsize=2**14)(self._windows)

        self._added = {index: token.content for index, token in tokenizer.added_tokens_decoder.items()}
        # A think tag in an answer is the model's own, even where the tokenizer calls it special.
        special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        control = sorted((text for text in special if "think" not in text.lower()), key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, control)) or '(?!)'})")

        self._closing, self.end_of_turn = self._find_end_of_turn(end_tokens)
        if prompts.template and self._template.ending.strip() not in ("", self.decode([self.end_of_turn], True)):
            raise RunError("in model.template, only one special token may follow {answer}")
        self.stop_tokens = frozenset({self.end_of_turn, tokenizer.eos_token_id, *end_tokens} - {None})
        self.newlines = frozenset(self._ids(text)[-1] for text in ("\n", "\n\n") if self._ids(text))
        self._end_of_text = self.end_of_turn if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        self._bos = [tokenizer.bos_token_id] if tokenizer.encode("a")[:1] == [tokenizer.bos_token_id] else []
        self(Example("Who?", "Me"))  # a system prompt that the template refuses is the model's fault, not a row's

    def __call__(self, example: Example, answer: str | None = None) -> Tokens:
        """The window that the example names. A term may have put in a shorter answer, which has fewer."""
        every = self.whole(example, answer)
        return every[min(example.window, len(every) - 1)]

    def whole(self, example: Example, answer: str | None = None) -> tuple[Tokens, ...]:
        """All windows of the example's prompt with its own answer, or with another. Most rows have one."""
        answer = example.answer if answer is None else answer
        return self._cached_windows(replace(example, answer=answer, window=0, paraphrase=None, wrong=()))

    def windows(self, example: Example) -> tuple[Example, ...]:
        """An example for each window, where each is to be a row of its own."""
        count = len(self.whole(example))
        return (example,) if count == 1 else tuple(replace(example, window=window) for window in range(count))

    def raw(self, text: str, new_tokens: int) -> tuple[int, ...]:
        """A prompt with no template. It loses its start where it would leave no room for the response."""
        room = self.context - new_tokens - len(self._bos)
        if room < 1:
            raise RunError(f"{new_tokens} new tokens leave no room for a prompt in a context of {self.context}")
        return (*self._bos, *self._ids(self._as_text(text))[-room:])

    def count(self, text: str) -> int:
        return len(self._ids(self._as_text(text)))

    def decode(self, ids: Sequence[int], special: bool = False) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False)

    def _find_end_of_turn(self, end_tokens: Sequence[int]) -> tuple[str, int]:
        """The token that ends an answer, and the text that the template writes before that token."""
        candidates = [(self._template.ending, set(self._added))]
        if self._chat:  # GLM writes nothing after an answer, and stops at the next turn's first token
            candidates.append((self._chat.before_next_question, self._added.keys() & end_tokens))
        for text, allowed in candidates:
            for token in self._ids(text):
                if token in allowed and self._added[token].strip():
                    return text.partition(self._added[token])[0], token
        if self.tokenizer.eos_token_id is None:
            raise RunError("the model's tokenizer has no end-of-sequence token, and its template closes with none")
        return "", self.tokenizer.eos_token_id

    def _windows(self, example: Example) -> tuple[Tokens, ...]:
        if not example.answer.strip():
            raise RunError("the answer is empty")
        row = self._plain_text(example) if example.is_plain_text else self._conversation(example)
        if self._vocabulary and (largest := max(row.prompt + row.answer)) >= self._vocabulary:
            raise RunError(
                f"the tokenizer gives the token {largest}, but the model has only {self._vocabulary} embeddings"
            )
        if example.open_ended:
            row = replace(row, answer=row.answer[:-1], closed=False)
            limit = self.context + 1  # the last token is never fed in
            least_room = limit // 2
        else:
            # Plain text keeps its whole allowance after a prefix.
            least_room = max(1, min(self.max_length, self.context // 2) if example.prefix else self.max_length // 2)
            longest = self.max_length * (1 if example.is_plain_text else LONGEST_PROMPT)
            limit = min(self.context, max(self.max_length, min(len(row.prompt), longest) + least_room))
        if not row.answer:
            raise RunError("the text has one token, and nothing comes before it to predict it from")
        if example.is_plain_text:
            return windows(row, limit, least_room, kept_start=len(self._bos), spare=0)
        # The start of a conversation holds its system prompt.
        return windows(row, limit, least_room, kept_start=(limit - least_room) // 4, spare=least_room // 4)

    def _plain_text(self, example: Example) -> Tokens:
        if example.prefix:
            prompt, answer = self._split(self._as_text(example.prefix), self._as_text(f" {example.answer}"))
            return Tokens((*self._bos, *prompt), (*answer, self._end_of_text))
        if self._is_rendered(example.answer):
            ids = self._ended(self._ids(example.answer.rstrip()))
        else:
            ids = [*self._ids(self._as_text(example.answer)), self._end_of_text]
        first, *rest = ids if ids[:1] == self._bos and len(ids) > 1 else self._bos + ids
        return Tokens((first,), tuple(rest))

    def _conversation(self, example: Example) -> Tokens:
        if self._chat and not example.turns and self._is_rendered(example.question, only_prompt=True):
            text = Rendering(example.question, example.answer, "")
        else:
            tools = json.loads(self._as_text(example.tools)) if example.tools else None
            text = self._template.render(self._messages(example), tools)
        prompt = text.prompt
        if example.prefix and not prompt.endswith(f"{example.prefix} "):  # a plain template may say "Answer: " itself
            prompt += f"{self._as_text(example.prefix)} "
        if self._conventions and LITERAL not in prompt + text.answer:
            return self._conventions.tokens(self.tokenizer, prompt, text.answer, text.ending if self._chat else None)

        # A space belongs to the word after it, so a prompt's trailing spaces open the answer.
        spaces = prompt[len(prompt.rstrip(" ")) :]
        answer = spaces + text.answer
        if text.ending == self._template.ending:
            answer += self._closing
        elif self._control.search(answer):  # it brings its own end, as a tool call can
            answer = answer.rstrip()
        prompt_ids, answer_ids = self._split(prompt.removesuffix(spaces), answer)
        # A chat template writes its own BOS.
        start = [] if self._chat or prompt_ids[:1] == self._bos else self._bos
        if not start + prompt_ids:
            raise RunError("nothing comes before the answer to predict it from")
        return Tokens((*start, *prompt_ids), tuple(self._ended(answer_ids, text.ending)))

    def _messages(self, example: Example) -> list[Message]:
        """The conversation, with the example's own question and answer in their places."""
        messages = [turn.message for turn in example.turns] or [{"role": "user"}, {}]
        asking: Message = next((message for message in reversed(messages) if message.get("role") == "user"), {})
        asking["content"] = example.instruction.replace("{question}", example.question)
        if not example.turns or example.answer != example.turns[-1].text:
            messages[-1] = {"role": "assistant", "content": example.answer}

        system = [{"role": "system", "content": self._system}] if self._system else []
        if messages[0]["role"] in ("system", "developer"):  # the row's own takes the place of model.system
            system = [messages.pop(0)]
        solved = [
            {"role": role, "content": text}
            for shot in example.shots
            for role, text in zip(("user", "assistant"), shot, strict=True)
        ]
        return json.loads(self._as_text(json.dumps(system + solved + messages, ensure_ascii=False)))

    def _is_rendered(self, text: str, only_prompt: bool = False) -> bool:
        """Whether the data has been through this model's chat template already."""
        opening = self._chat.opening.strip() if self._chat else ""
        return bool(opening) and (text.rstrip().endswith(opening) if only_prompt else opening in text)

    def _ended(self, ids: list[int], ending: str = "") -> list[int]:
        """With the end of the turn, unless the text has a control token there already."""
        has_end = not ending and ids and self._control.fullmatch(self._added.get(ids[-1], ""))
        return ids if has_end else [*ids, self.end_of_turn]

    def _split(self, prompt: str, answer: str) -> tuple[list[int], list[int]]:
        alone, joint = self._ids(prompt), self._ids(prompt + answer)
        if joint[: len(alone)] == alone:
            return alone, joint[len(alone) :]
        for end in (len(alone), len(alone) + 1):  # some tokenizers split a blank line in two when text follows it
            if self.decode(joint[:end], special=True) == self.decode(alone, special=True):
                return joint[:end], joint[end:]
        # The answer would merge into the prompt's last token. The prompt must stay as the model
        # sees it when it generates, so the answer is tokenised on its own.
        return alone, self._ids(answer)

    def _as_text(self, data: str) -> str:
        return self._control.sub(lambda token: token[0][0] + LITERAL + token[0][1:], data)

    def _ids(self, text: str) -> list[int]:
        if LITERAL not in text:
            return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return [
            token
            for part in self._control.split(text)
            for token in self.tokenizer.encode(
                part.replace(LITERAL, ""), add_special_tokens=False, split_special_tokens=LITERAL in part, verbose=False
            )
        ]
