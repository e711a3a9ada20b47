"""The weighted sum of a job's loss terms, with a gradient that is the same however a batch is cut.

Under ZeRO-3 every rank must run the same passes. A rank with nothing to do runs a stand-in row.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from statistics import median

import torch
from torch import Tensor

from runner.lm.tokens import Encoder
from runner.losses.steering import Activations, BlockTerm
from runner.losses.term import Draw, Outputs, Term
from runner.ranks.group import Group
from runner.records import Tokens
from runner.train.job import TrainJob
from runner.train.learner import Learner

NORM_ROWS = 32


class Objective:
    def __init__(self, job: TrainJob, learner: Learner, encode: Encoder, group: Group, micro_batch: int) -> None:
        self._terms, self._learner, self._encode, self._group = dict(job.terms), learner, encode, group
        self._micro_batch = micro_batch
        # The learner is still the target here, so these numbers stand in for a second model.
        fixed = [term for term in job.terms.values() if term.reference == "nll"]
        rows = list(dict.fromkeys(row for term in fixed for batch in job.batches() for row in self._rows(term, batch)))
        self._target_nll = dict(zip(rows, self.nll(rows), strict=True))
        for name, term in job.terms.items():
            if isinstance(term, BlockTerm) and term.needs_norm:
                norms = self._per_row([encode(row) for row in job.data[term.data][:NORM_ROWS]], self._norms)
                self._terms[name] = term.with_norm(median(norms))

    def nll(self, rows: Sequence[Tokens]) -> list[float]:
        """Each row's summed loss under the current weights. All ranks call this together."""
        return self._per_row(rows, lambda part: _outputs(self._learner.logits(part), part, torch.empty(0)).nll.tolist())

    def _norms(self, rows: Sequence[Tokens]) -> list[float]:
        """Medians, because a row's first token has a far longer activation than the rest."""
        norms = self._learner.logits(rows, reads="block")[0].norm(dim=-1)
        return [own.median().item() for own in norms.split([len(row.answer) for row in rows])]

    @torch.no_grad()
    def _per_row(self, rows: Sequence[Tokens], measure: Callable[[Sequence[Tokens]], list[float]]) -> list[float]:
        def work(mine: Sequence[Tokens]) -> list[float]:
            starts = range(0, -(-len(rows) // self._group.size), self._micro_batch)
            parts = (mine[start : start + self._micro_batch] or rows[:1] for start in starts)
            return [value for part in parts for value in measure(part)][: len(mine)]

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
        sums = {name: self._block_sum(term, draws) for name, term in self._terms.items() if isinstance(term, BlockTerm)}
        if terms := {name: term for name, term in self._terms.items() if name not in sums}:
            rows = [self._rows(term, draws) for term in terms.values()]
            references = [self._reference(term, own) for term, own in zip(terms.values(), rows, strict=True)]
            logits = self._learner.logits(list(chain(*rows))).split([_answer_tokens(own) for own in rows])
            outputs = map(_outputs, logits, rows, references)
            sums |= {name: term.loss(own).sum() for (name, term), own in zip(terms.items(), outputs, strict=True)}
        return torch.stack([sums[name] for name in self._terms])

    def _block_sum(self, term: BlockTerm, draws: Sequence[Draw]) -> Tensor:
        rows, topics = self._rows(term, draws), [row.topic for draw in draws for row in term.examples(draw)]
        states = self._learner.logits(rows, reads="both" if term.reference == "activations" else "block")
        return term.block_loss(
            Activations(states[0], states[-1].detach(), topics, [len(row.answer) for row in rows])
        ).sum()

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
