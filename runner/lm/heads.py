"""Applies a loss to the logits of many tokens, with only a part of them in memory."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from runner.lm.model import Forward, LanguageModel
from runner.records import Tokens


def in_parts(work: Callable[..., Tensor], columns: Sequence[Tensor], parts: int) -> Tensor:
    """`work` on each part of the columns, joined. With several parts, the backward pass does each one's work again."""
    if parts == 1:
        return work(*columns)
    cut = zip(*(column.tensor_split(parts) for column in columns), strict=True)
    return torch.cat([checkpoint(work, *part, use_reentrant=False, preserve_rng_state=False) for part in cut])


def token_nll(
    model: LanguageModel,
    rows: Sequence[Tokens],
    share_prefixes: bool = True,
    engine: Forward | None = None,
    parts: int | None = None,
) -> Tensor:
    """The loss of every answer token of every row, in order. `engine` wraps the model, where there is one."""
    labels = model.tensor([token for row in rows for token in row.answer])

    def losses(states: Tensor, labels: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(model.head(states), labels, reduction="none")

    def read(states: Tensor) -> Tensor:
        return in_parts(losses, [states, labels], parts or model.head_parts(len(labels)))

    return (engine or model)(rows, share_prefixes, read)
