"""A model of which a few MLP down projections train, and which can stop after the last of them.

The target's activations need no second model. The blocks below the trained ones are the same in
both, so only the trained ones run again, with copies of their projections.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from runner.errors import RunError
from runner.lm.blocks import block_list, blocks, hidden, projections
from runner.lm.model import LanguageModel, Read
from runner.records import Tokens


class SteeredModel(LanguageModel):
    def __init__(self, model: Any, device: torch.device, autocast: bool, trained: range) -> None:
        super().__init__(model.requires_grad_(False), device, autocast)
        self._trained, self._is_target = trained, False
        width = model.config.get_text_config().hidden_size
        found = [projections(blocks(model)[number], width).get("mlp") for number in trained]
        self.down_projections: tuple[Any, ...] = tuple(layer for layer in found if layer is not None)
        if len(self.down_projections) < len(found):
            raise RunError(
                f"RMU trains MLP down projections, and the blocks of {type(model).__name__} have no single one"
            )
        self.as_target: Callable[[], AbstractContextManager[Any]] = self._copies_in_use

    def train_in_full(self, whole: Callable[[Any], AbstractContextManager[Any]]) -> None:
        """Without this call, an adapter trains, and `as_target` must be set to disable it."""
        for layer in self.down_projections:
            with whole(layer.weight):
                copy = layer.weight.detach().to(self.device, copy=True)
            layer.weight.requires_grad_(True)
            layer.forward = partial(
                self._project, layer, layer.forward, copy if isinstance(layer, nn.Linear) else copy.T
            )

    def forward(
        self, rows: Sequence[Tokens], share_prefixes: bool = True, read: Read | None = None, block_of: int = 0
    ) -> Tensor:
        """`block_of=1`: the last trained block's outputs, [1, answer tokens, width]. 2 adds the target's."""
        if not block_of:
            return super().forward(rows, share_prefixes, read)
        trained = blocks(self.model)[self._trained.start : self._trained.stop]
        calls: list[tuple[Any, ...]] = []
        with self._casting():
            with ExitStack() as stack:
                stack.enter_context(self._without_upper_blocks())
                for block in trained:
                    stack.enter_context(
                        block.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True)
                    )
                _, index = self.states(rows, share_prefixes, head=False)
            outputs = [calls[-1][2], *([self._replay(trained, calls)] if block_of == 2 else [])]
        return torch.stack([hidden(output).index_select(0, index).float() for output in outputs])

    @torch.no_grad()
    def _replay(self, trained: Sequence[nn.Module], calls: Sequence[tuple[Any, ...]]) -> Tensor:
        states = calls[0][0][0].detach()
        with self.as_target():
            for block, (arguments, options, _) in zip(trained, calls, strict=True):
                states = hidden(block(states, *arguments[1:], **options)).view_as(states)
        return states

    def _project(self, layer: Any, current: Callable[[Tensor], Tensor], copy: Tensor, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, copy, layer.bias) if self._is_target else current(inputs)

    @contextmanager
    def _copies_in_use(self) -> Iterator[None]:
        self._is_target = True
        try:
            yield
        finally:
            self._is_target = False

    @contextmanager
    def _without_upper_blocks(self) -> Iterator[None]:
        """An exception from a hook would stop the pass too, but ZeRO-3's own hooks must run to their end."""
        parent, name = block_list(self.model)
        every = getattr(parent, name)
        setattr(parent, name, every[: self._trained.stop])
        try:
            yield
        finally:
            setattr(parent, name, every)
