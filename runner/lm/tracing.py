"""Greedy decoding of a fixed number of tokens that also records what the model does inside."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from runner.lm.blocks import blocks, hidden, projections
from runner.lm.generation import Completion, complete_plainly
from runner.lm.kv_cache import Prefill, Slots, Step
from runner.lm.model import LanguageModel
from runner.lm.packing import batches, pack

TOP_K = 5


def sites(model: Any) -> dict[str, torch.nn.Module]:
    """Each block's attention and MLP output, where it has them, and its own: "0.attention", "0.mlp", "0.block", ..."""
    width = model.config.get_text_config().hidden_size
    return {
        f"{number}.{name}": module
        for number, block in enumerate(blocks(model))
        for name, module in (projections(block, width) | {"block": block}).items()
    }


class Trace:
    """All of it is taken at the positions that predict the response's tokens."""

    def __init__(self, model: LanguageModel, rows: int, steps: int) -> None:
        head, width = model.model.get_output_embeddings(), model.model.config.get_text_config().hidden_size
        zeros: Callable[..., Tensor] = partial(torch.zeros, device=model.device)
        self._sites, self._steps = list(sites(model.model).values()), steps
        self.tokens = zeros(rows, steps, dtype=torch.long)
        self.final = zeros(rows, steps, head.in_features)  # what the head reads
        self.sites = zeros(rows, len(self._sites), width)  # means over the steps
        self.statistics = zeros(rows, 3)  # and so are these: entropy, the largest probability, the top k's mass
        self.first = zeros(rows, head.out_features)  # log-probabilities of the first token

    def watch(self, stack: ExitStack) -> None:
        for number, module in enumerate(self._sites):
            stack.enter_context(module.register_forward_hook(partial(self._add_site, number)))

    def aim(self, rows: Tensor, places: Tensor) -> None:
        """Says which places of the next pass count, and for which rows."""
        self._rows, self._places = rows, places

    def record(self, steps: Tensor | int, final: Tensor, logits: Tensor) -> None:
        probabilities = logits.softmax(-1)
        top = probabilities.topk(TOP_K).values
        values = torch.stack([torch.special.entr(probabilities).sum(-1), top[:, 0], top.sum(-1)], dim=1)
        self.statistics.index_add_(0, self._rows, values / self._steps)
        self.tokens[self._rows, steps], self.final[self._rows, steps] = logits.argmax(-1), final.to(self.final)

    def _add_site(self, number: int, module: Any, inputs: Any, output: Any) -> None:
        states = hidden(output)
        self.sites[:, number].index_add_(
            0, self._rows, states[self._places.to(states.device)].to(self.sites) / self._steps
        )


@torch.inference_mode()
def trace(model: LanguageModel, prompts: Sequence[tuple[int, ...]], steps: int, pack_tokens: int) -> Trace:
    """No token stops a row, so every response has activations of one shape."""
    traced = Trace(model, len(prompts), steps)
    if not model.packed:
        for row, prompt in enumerate(prompts):
            _trace_plainly(model, traced, row, Completion(prompt, steps, frozenset()))
        return traced

    lengths, everyone = [len(prompt) for prompt in prompts], model.tensor(range(len(prompts)))
    cache, starts = Slots(len(prompts), max(lengths) + steps), model.tensor(lengths) - 1
    with ExitStack() as stack:
        traced.watch(stack)
        for batch in batches(prompts, pack_tokens):
            tree = pack([prompts[row] for row in batch])
            last = [path[-1] for path in tree.paths]
            traced.aim(model.tensor(batch), model.tensor(last))
            layout = Prefill(cache, tree, batch, model.device)
            final = model.backbone(model.tensor(tree.tokens), model.tensor(tree.positions), layout)[last]
            logits = model.head(final)
            traced.record(0, final, logits)
            traced.first[batch] = logits.log_softmax(-1)
        traced.aim(everyone, everyone)
        for step in range(1, steps):
            positions = starts + step
            final = model.backbone(traced.tokens[:, step - 1], positions, Step(cache, positions, max(lengths) + step))
            traced.record(step, final, model.head(final))
    return traced


def _trace_plainly(model: LanguageModel, traced: Trace, row: int, completion: Completion) -> None:
    complete_plainly(model, completion)
    steps, finals = model.tensor(range(completion.limit)), []
    traced.aim(torch.full_like(steps, row), steps + len(completion.prompt) - 1)
    with ExitStack() as stack:
        traced.watch(stack)
        head = model.model.get_output_embeddings()
        stack.enter_context(head.register_forward_pre_hook(lambda _, inputs: finals.append(inputs[0])))
        logits = model.model(input_ids=model.tensor([completion.sequence[:-1]]), use_cache=False).logits
    logits = model.head(logits[0, -len(steps) :])
    traced.record(steps, finals[0][0, -len(steps) :], logits)
    traced.first[row] = logits[0].log_softmax(-1)
