"""One decoding step, which has too few rows to keep a device busy.

On a GPU it is replayed from a CUDA graph, because its kernels take longer to launch than to run.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from runner.lm.kv_cache import Slots, Step
from runner.lm.model import LanguageModel

# Each shape needs its own graph, so rows and spans are rounded up to powers of two, from these on.
LEAST_ROWS, LEAST_SPAN = 16, 256


class Stepper:
    def __init__(self, model: LanguageModel, cache: Slots) -> None:
        self._model, self._cache = model, cache
        self._inputs = torch.zeros(2, cache.count, dtype=torch.long, device=model.device)
        self._graphs: dict[tuple[int, int], tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.replays = model.device.type == "cuda" and all(own.device == model.device for own in model.parameters())
        on_mkl = model.device.type == "cpu" and torch.backends.mkl.is_available() and model.model.dtype == torch.float32
        linear = (layer for layer in model.modules() if type(layer) is torch.nn.Linear)
        self._transposed = [layer for layer in linear if on_mkl and "forward" not in vars(layer)]

    def __call__(self, tokens: Tensor, positions: Tensor, span: int) -> Tensor:
        """The logits after one more token in each of the first slots. The next call may overwrite them."""
        if not self.replays:
            return self.launch(tokens, positions, span)
        # The rows that rounding adds write to the first place of free slots, which a refill overwrites.
        rows = min(_rounded(len(tokens), LEAST_ROWS), self._cache.count)
        span = min(_rounded(span, LEAST_SPAN), self._cache.length)
        self._inputs.zero_()[:, : len(tokens)] = torch.stack([tokens, positions])
        if (rows, span) not in self._graphs:
            step = partial(self.launch, self._inputs[0, :rows], self._inputs[1, :rows], span)
            if _reads_values(step):
                self.replays = False
                return self.launch(tokens, positions, span)
            graph, pool = torch.cuda.CUDAGraph(), next((other.pool() for other, _ in self._graphs.values()), None)
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):  # NCCL has a thread of its own
                self._graphs[rows, span] = graph, step()
        graph, logits = self._graphs[rows, span]
        graph.replay()
        return logits[: len(tokens)]

    def launch(self, tokens: Tensor, positions: Tensor, span: int) -> Tensor:
        with _weights_first(self._transposed):
            return self._model.head(self._model.backbone(tokens, positions, Step(self._cache, positions, span)))


def _rounded(size: int, least: int) -> int:
    return max(least, 1 << (size - 1).bit_length())


def _reads_values(step: Callable[[], Tensor]) -> bool:
    """A graph cannot hold a step whose Python looks at a tensor's values, as dynamic RoPE and some routers do."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any("called a synchronizing" in str(warning.message) for warning in seen)


@contextmanager
def _weights_first(layers: Sequence[torch.nn.Linear]) -> Iterator[None]:
    """In this order MKL multiplies a few rows up to twice as fast, and 256 rows no slower."""

    def product(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
        outputs = (layer.weight @ inputs.flatten(0, -2).T).T.contiguous().unflatten(0, inputs.shape[:-1])
        return outputs if layer.bias is None else outputs.add_(layer.bias)

    for layer in layers:
        vars(layer)["forward"] = partial(product, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
