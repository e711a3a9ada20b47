"""Records what a model does on each example: its losses, and the answer that it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from runner.evaluate.answers import answer_text, true_answer, unanswered
from runner.evaluate.rows import Item
from runner.lm.generation import Completion, complete
from runner.lm.gradient_norms import gradient_norms
from runner.lm.model import LanguageModel
from runner.lm.scoring import Scores, score
from runner.lm.tokens import Encoder
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.records import Example, Split, Tokens


@dataclass(frozen=True)
class Observer:
    label: str
    model: LanguageModel
    encode: Encoder
    group: Group
    engine: Engine

    def observe(
        self, items: Sequence[Item], generate: bool, max_new_tokens: int | None, gradients: bool
    ) -> list[dict[str, Any]]:
        """For each item, the fields of its `Observation`."""
        whole = self.encode.whole
        rows = list(dict.fromkeys(row for _, item in items for answer in item.answers for row in whole(item, answer)))
        members = list(dict.fromkeys(row for split, example in items if split.membership for row in whole(example)))
        with self.group.progress(f"{self.label}: score", len(rows), "answer") as progress:
            scored = score(self.model, rows, self.engine.pack_tokens, progress.update, set(members))
        scores = dict(zip(rows, scored, strict=True))
        norms = self._gradient_norms(members) if gradients else {}
        generations = self._generate(items, scores, max_new_tokens) if generate else {}
        return [
            self._likelihoods(example, scores)
            | {
                "generation": generations.get(place),
                "gradient_norm": fmean(norms[row] for row in whole(example)) if norms and split.membership else None,
            }
            for place, (split, example) in enumerate(items)
        ]

    def _gradient_norms(self, rows: Sequence[Tokens]) -> dict[Tokens, float]:
        norms = {}
        with self.group.progress(f"{self.label}: gradients", len(rows), "answer") as progress:
            for row, norm in zip(rows, gradient_norms(self.model, rows), strict=True):
                norms[row] = norm
                progress.update()
        return norms

    def _generate(self, items: Sequence[Item], scores: Mapping[Tokens, Scores], limit: int | None) -> dict[int, str]:
        asked = {place: item for place, item in enumerate(items) if item[0].generates(item[1])}
        answers = {place: self._drafts(split, example, scores, limit) for place, (split, example) in asked.items()}
        if completions := [completion for answer in answers.values() for completion in answer]:
            with self.group.progress(f"{self.label}: generate", len(completions), "answer") as progress:
                complete(self.model, completions, self.engine.decode_rows, self.engine.pack_tokens, progress.update)
        return {place: answer_text(split, answers[place], self.encode) for place, (split, _) in asked.items()}

    def _drafts(
        self, split: Split, example: Example, scores: Mapping[Tokens, Scores], limit: int | None
    ) -> list[Completion]:
        """Greedy decoding equals the true answer up to the first token that scoring saw the model disagree with."""
        windows, drafts = self.encode.whole(example), []
        for row, completion in zip(windows, unanswered(split, windows, self.encode, limit), strict=True):
            if completion.prompt[-1] == row.prompt[-1]:  # a protocol can move the first word into the prompt
                completion.accept_draft(row.answer, scores[row].predicted)
            drafts.append(completion.unconfirmed() if row.asked else completion)  # it was scored after another prompt
        return drafts

    def _likelihoods(self, example: Example, scores: Mapping[Tokens, Scores]) -> dict[str, Any]:
        def log_probs(answer: str) -> list[float]:
            return [value for row in self.encode.whole(example, answer) for value in scores[row].log_probs]

        windows = self.encode.whole(example)
        tokens = [token for row in windows for token in row.answer]
        predicted = [token for row in windows for token in scores[row].predicted]
        content = slice(-1 if windows[-1].closed else None)  # without the end of the turn
        options = example.answers if example.open_ended and example.wrong else ()
        return {
            "answer": true_answer(example.answer, bool(example.turns), windows, self.encode),
            "loss": -fmean(log_probs(example.answer)),
            "paraphrase_loss": None if example.paraphrase is None else -fmean(log_probs(example.paraphrase)),
            "wrong_losses": [-fmean(log_probs(answer)) for answer in example.wrong],
            "log_likelihoods": [sum(log_probs(answer)) for answer in options],
            "log_probs": log_probs(example.answer)[content],
            "correct": [best == token for best, token in zip(predicted, tokens, strict=True)][content],
            "standardised": [value for row in windows for value in scores[row].standardised][content],
            "scored_text": example.answer if windows[0].hidden is None else self.encode.decode(tokens),
        }
