"""The weighted sum of a job's loss terms, with a gradient that is the same however a batch is cut.

Under ZeRO-3 every rank must run the same passes. A rank with no rows left runs a spare one, with weight 0.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from statistics import fmean, median

import torch
from torch import Tensor

from runner.lm.heads import in_parts, token_nll
from runner.lm.tokens import Encoder
from runner.losses.steering import Activations, BlockTerm
from runner.losses.term import Answers, AnswerTerm, Draw, Outputs, Term
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.records import Example, Tokens
from runner.train.learner import Learner
from runner.train.training import Training

NORM_ROWS = 32  # how many rows measure the typical length of an activation


class Objective:
    def __init__(self, job: Training, learner: Learner, encode: Encoder, group: Group, engine: Engine) -> None:
        self._terms, self._learner, self._encode, self._group = dict(job.terms), learner, encode, group
        self._engine = engine
        # Nothing is trained yet, so the learner can give the target's losses, and no second model is needed for them.
        fixed = [term for term in job.terms.values() if term.reference == "nll"]
        rows = list(dict.fromkeys(row for term in fixed for batch in job.batches() for row in self._rows(term, batch)))
        self._target_nll = dict(zip(rows, self._nll(rows), strict=True))
        for name, term in job.terms.items():
            if isinstance(term, BlockTerm) and term.needs_norm:
                norms = self._per_row([encode(row) for row in job.data[term.data][:NORM_ROWS]], self._norms)
                self._terms[name] = term.with_norm(median(norms))

    def probability(self, examples: Sequence[Example]) -> float:
        """The answers' mean probability per token, under the current weights. All ranks call this together."""
        rows = [self._encode(example) for example in examples]
        return fmean(math.exp(-nll / len(row.answer)) for nll, row in zip(self._nll(rows), rows, strict=True))

    def passes(self, batch: Sequence[Draw], names: Iterable[str]) -> int:
        """How many micro-batches each rank runs for these terms on this global batch."""
        size = self._micro_batch([row for name in names for row in self._rows(self._terms[name], batch)])
        return math.ceil(len(batch) / (self._group.size * size))

    def losses(self, batch: Sequence[Draw], weights: Mapping[str, float], values: Tensor) -> Iterator[Tensor]:
        """This rank's share of the weighted sum of the terms in `weights`, a micro-batch at a time.

        Adds each term's unweighted share to its place in `values`.
        """
        rows = {name: self._rows(self._terms[name], batch) for name in weights}
        counts = [max(1, self._terms[name].count(len(batch), _lengths(rows[name]))) for name in weights]
        size = self._micro_batch(list(chain(*rows.values())))
        parts = {name: self._head_parts(rows[name], size * len(rows[name]) // len(batch)) for name in weights}
        mine = batch[self._group.rank :: self._group.size]
        for step in range(self.passes(batch, weights)):
            if draws := mine[step * size : (step + 1) * size]:
                shares = self._sums(draws, parts) / values.new_tensor(counts)
                values += shares.detach()
                yield (shares * values.new_tensor(list(weights.values()))).sum()
            elif self._learner.lockstep:
                yield self._sums(batch[:1], parts).sum() * 0

    def _micro_batch(self, rows: Sequence[Tokens]) -> int:
        """Fewer rows go into a pass where they are long, so that memory does not follow their length."""
        longest = max((len(row.inputs) for row in rows), default=1)
        return max(1, min(self._engine.micro_batch, self._engine.pack_tokens // longest))

    def _nll(self, rows: Sequence[Tokens]) -> list[float]:
        learner, parts = self._learner, self._head_parts(rows, self._micro_batch(rows))

        def measure(some: Sequence[Tokens]) -> list[float]:
            return _per_answer(token_nll(learner.model, some, engine=learner.run, parts=parts), some).tolist()

        return self._per_row(rows, measure)

    def _norms(self, rows: Sequence[Tokens]) -> list[float]:
        """Medians, because a row's first token has a far longer activation than the rest."""
        norms = self._learner.run(rows, block_of=1)[0].norm(dim=-1)
        return [row_norms.median().item() for row_norms in norms.split(_lengths(rows))]

    @torch.no_grad()
    def _per_row(self, rows: Sequence[Tokens], measure: Callable[[Sequence[Tokens]], list[float]]) -> list[float]:
        size = self._micro_batch(rows)

        def work(mine: Sequence[Tokens]) -> list[float]:
            starts = range(0, math.ceil(len(rows) / self._group.size), size)
            parts = (mine[start : start + size] or rows[:1] for start in starts)
            return [value for part in parts for value in measure(part)][: len(mine)]

        return self._group.share(rows, work)

    def _head_parts(self, rows: Sequence[Tokens], at_once: int) -> int:
        """Into how many parts a micro-batch's logits are cut.

        It is enough for the longest `at_once` of these rows, so that all ranks run the head equally often.
        """
        return self._learner.model.head_parts(sum(sorted(_lengths(rows))[-at_once:]))

    def _sums(self, draws: Sequence[Draw], parts: Mapping[str, int]) -> Tensor:
        """The loss of each term in `parts`, summed over these draws. The terms that read logits share one pass."""
        chosen = {name: self._terms[name] for name in parts}
        sums = {name: self._block_sum(term, draws) for name, term in chosen.items() if isinstance(term, BlockTerm)}
        terms = {name: term for name, term in chosen.items() if name not in sums}
        rows = {name: self._rows(term, draws) for name, term in terms.items()}
        targets = {
            name: self._learner.target_states(rows[name]) for name in terms if terms[name].reference == "log_probs"
        }

        def read(states: Tensor) -> Tensor:
            split = dict(zip(terms, states.split([sum(_lengths(each)) for each in rows.values()]), strict=True))
            return torch.stack(
                [
                    self._sum(term, rows[name], split[name], targets.get(name), parts[name])
                    for name, term in terms.items()
                ]
            )

        if terms:
            sums |= zip(terms, self._learner.run(list(chain(*rows.values())), read=read), strict=True)
        return torch.stack([sums[name] for name in chosen])

    def _sum(self, term: Term, rows: Sequence[Tokens], states: Tensor, target: Tensor | None, parts: int) -> Tensor:
        tensor = self._learner.model.tensor
        labels = tensor([token for row in rows for token in row.answer])
        places = tensor([place for row in rows for place in range(len(row.answer))])
        columns = [states, labels, places, *([] if target is None else [target])]
        losses = in_parts(partial(self._token_losses, term), columns, parts)
        if not isinstance(term, AnswerTerm):
            return losses.sum()
        reference = losses.new_tensor([self._target_nll[row] for row in rows] if term.reference == "nll" else [])
        return term.answer_loss(Answers(_per_answer(losses, rows), tensor(_lengths(rows)), reference)).sum()

    def _token_losses(self, term: Term, states: Tensor, labels: Tensor, places: Tensor, *target: Tensor) -> Tensor:
        reference = self._learner.target_log_probs(*target) if target else states.new_empty(0)
        return term.loss(Outputs(self._learner.model.head(states), labels, places, reference))

    def _block_sum(self, term: BlockTerm, draws: Sequence[Draw]) -> Tensor:
        rows, topics = self._rows(term, draws), [row.topic for draw in draws for row in term.examples(draw)]
        states = self._learner.run(rows, block_of=2 if term.reference == "activations" else 1)
        return term.block_loss(Activations(states[0], states[-1].detach(), topics, _lengths(rows))).sum()

    def _rows(self, term: Term, draws: Sequence[Draw]) -> list[Tokens]:
        return [self._encode(example) for draw in draws for example in term.examples(draw)]


def _lengths(rows: Sequence[Tokens]) -> list[int]:
    return [len(row.answer) for row in rows]


def _per_answer(values: Tensor, rows: Sequence[Tokens]) -> Tensor:
    return torch.stack([answer.sum() for answer in values.split(_lengths(rows))])
