"""The weighted sum of a job's loss terms, with a gradient that is the same however a batch is cut.

Under ZeRO-3 every rank must run the same passes. A rank with nothing to do runs a stand-in row.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from runner.lm.tokens import Encoder
from runner.losses.term import Draw, Outputs, Term
from runner.ranks.group import Group
from runner.records import Tokens
from runner.train.job import TrainJob
from runner.train.learner import Learner


class Objective:
    def __init__(self, job: TrainJob, learner: Learner, encode: Encoder, group: Group, micro_batch: int) -> None:
        self._terms, self._learner, self._encode, self._group = job.terms, learner, encode, group
        self._micro_batch = micro_batch
        # The learner is still the target here, so these numbers stand in for a second model.
        fixed = [term for term in job.terms.values() if term.reference == "nll"]
        rows = list(dict.fromkeys(row for term in fixed for batch in job.batches() for row in self._rows(term, batch)))
        self._target_nll = dict(zip(rows, self.nll(rows), strict=True))

    @torch.no_grad()
    def nll(self, rows: Sequence[Tokens]) -> list[float]:
        """Each row's summed loss under the current weights. All ranks call this together."""

        def work(mine: Sequence[Tokens]) -> list[float]:
            values: list[float] = []
            for start in range(0, -(-len(rows) // self._group.size), self._micro_batch):
                part = mine[start : start + self._micro_batch] or rows[:1]
                values += _outputs(self._learner.logits(part), part, torch.empty(0)).nll.tolist()
            return values[: len(mine)]

        return self._group.share(rows, work)

    def losses(self, batch: Sequence[Draw], values: Tensor) -> Iterator[Tensor]:
        """This rank's share of the loss, a micro-batch at a time. Adds each term's share to `values`."""
        counts = values.new_tensor([self._count(term, batch) for term in self._terms.values()])
        weights = values.new_tensor([term.weight for term in self._terms.values()])
        mine = batch[self._group.rank :: self._group.size]
        for step in range(self._learner.micro_steps):
            if draws := mine[step * self._micro_batch : (step + 1) * self._micro_batch]:
                shares = self._sums(draws) / counts
                values += shares.detach()
                yield (shares * weights).sum()
            elif self._learner.lockstep:
                yield self._sums(batch[:1]).sum() * 0

    def _sums(self, draws: Sequence[Draw]) -> Tensor:
        terms = list(self._terms.values())
        rows = [self._rows(term, draws) for term in terms]
        references = [self._reference(term, own) for term, own in zip(terms, rows, strict=True)]
        logits = self._learner.logits(list(chain(*rows))).split([_answer_tokens(own) for own in rows])
        outputs = map(_outputs, logits, rows, references)
        return torch.stack([term.loss(own).sum() for term, own in zip(terms, outputs, strict=True)])

    def _reference(self, term: Term, rows: Sequence[Tokens]) -> Tensor:
        if term.reference == "log_probs":
            return self._learner.reference_logits(rows).log_softmax(-1)
        values = [self._target_nll[row] for row in rows] if term.reference == "nll" else []
        return torch.tensor(values, device=self._group.device)

    def _rows(self, term: Term, draws: Sequence[Draw]) -> list[Tokens]:
        return [self._encode(example) for draw in draws for example in term.examples(draw)]

    def _count(self, term: Term, batch: Sequence[Draw]) -> int:
        return len(batch) if term.per == "draw" else _answer_tokens(self._rows(term, batch))


def _answer_tokens(rows: Sequence[Tokens]) -> int:
    return sum(len(row.answer) for row in rows)


def _outputs(logits: Tensor, rows: Sequence[Tokens], reference: Tensor) -> Outputs:
    labels = torch.tensor([token for row in rows for token in row.answer], device=logits.device)
    return Outputs(logits, labels, [len(row.answer) for row in rows], reference)
