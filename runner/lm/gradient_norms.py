"""The size of each example's gradient, for membership inference."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor

from runner.lm.heads import token_nll
from runner.lm.model import LanguageModel
from runner.records import Tokens


def gradient_norms(model: LanguageModel, rows: Sequence[Tokens]) -> Iterator[float]:
    """The mean over tensors of the L2 norm of the gradient of a row's mean loss, without the end of its turn."""
    norms: list[Tensor] = []

    def measure(parameter: Tensor) -> None:
        norms.append(torch.linalg.vector_norm(parameter.grad, dtype=torch.float32).to(model.device))
        parameter.grad = None  # so that the whole gradient never exists

    with ExitStack() as hooks:
        for parameter in model.parameters():
            hooks.enter_context(parameter.register_post_accumulate_grad_hook(measure))
        for row in rows:
            norms.clear()
            token_nll(model, [row])[: max(1, len(row.answer) - row.closed)].mean().backward()
            yield torch.stack(norms).mean().item()
