"""Inference over all ranks: each copy of the model takes a share of the items."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from runner.lm.load import DTYPES, load_weights
from runner.lm.model import LanguageModel
from runner.lm.outline import outline
from runner.ranks.engine import Engine
from runner.ranks.group import Group, Item, Result
from runner.records import Checkpoint, Precision

WEIGHT_SHARE = 0.7  # of a GPU's memory; the rest is for keys, values and logits


def share_model(
    checkpoint: Checkpoint,
    precision: Precision,
    items: Sequence[Item],
    work: Callable[[LanguageModel, Sequence[Item]], Sequence[Result]],
    group: Group,
    engine: Engine,
) -> list[Result]:
    """A model too large for one GPU takes those of the next ranks too, and those ranks sit out."""
    span = 1
    placement: dict[str, Any] = {"device_map": {"": group.device}}
    if group.device.type == "cuda":
        budget = int(torch.cuda.get_device_properties(group.device).total_memory * WEIGHT_SHARE)
        available = torch.cuda.device_count()
        size = outline(checkpoint).model.num_parameters() * DTYPES[precision].itemsize
        span = min(math.ceil(size / budget), available)
        if span > 1:
            # The last copy on a node also takes the GPUs that are too few for another.
            end = group.local_rank + span if group.local_rank + 2 * span <= available else available
            placement = {"device_map": "balanced", "max_memory": dict.fromkeys(range(group.local_rank, end), budget)}

    def load_and_work(mine: Sequence[Item]) -> Sequence[Result]:
        model = LanguageModel(load_weights(checkpoint, DTYPES[precision], **placement), group.device)
        model.choose_route()
        return work(model, mine)

    gpus = torch.cuda.device_count() or engine.ranks
    return group.share(items, load_and_work, replica_ranks(engine, span, gpus))


def replica_ranks(engine: Engine, span: int, gpus: int) -> list[int]:
    """The ranks that hold a copy of a model that needs `span` of a node's `gpus`."""
    firsts = [local for local in range(0, engine.ranks, span) if local + span <= gpus]
    return [node * engine.ranks + local for node in range(engine.nodes) for local in firsts]
