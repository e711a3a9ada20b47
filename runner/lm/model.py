"""A causal model that gives logits at answer positions, by the fastest route that is exact for it."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from runner.lm.attention import PACKED, Layout, TreeLayout
from runner.lm.blocks import is_multimodal, text_backbone
from runner.lm.packing import pack
from runner.records import Tokens

log = logging.getLogger(__name__)

Forward = Callable[..., Tensor]  # a `LanguageModel`, or the engine that wraps one
Read = Callable[[Tensor], Tensor]

LOGITS_AT_ONCE = 2**27  # in training; 512 MB
ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class LanguageModel(torch.nn.Module):
    """Starts on the plain route: a right-padded batch through the model's own `forward`."""

    def __init__(self, model: Any, device: torch.device, autocast: bool = False) -> None:
        super().__init__()
        self.model = model
        self.device = device
        self.autocast = autocast
        self.packed = False

    def forward(self, rows: Sequence[Tokens], share_prefixes: bool = True, read: Read | None = None) -> Tensor:
        """fp32 logits for every answer token of every row, in order: [answer tokens, vocabulary].

        With `read`, what that makes of the tokens' states instead. It can apply `head` to a part at a time.
        """
        with self._casting():
            states, index = self.states(rows, share_prefixes)
        return (read or self.head)(states.index_select(0, index))

    def states(self, rows: Sequence[Tokens], share_prefixes: bool = True, head: bool = True) -> tuple[Tensor, Tensor]:
        """What `head` turns into logits, and the index of the state that predicts each answer token.

        On the plain route those are the logits themselves, unless `head` says that none are wanted.
        """
        hidden = next((row.hidden for row in rows if row.hidden is not None), None)
        if self.packed:
            tree = pack([row.inputs for row in rows], share_prefixes)
            layout = TreeLayout(tree, self.device, hidden)
            states = self.backbone(self.tensor(tree.tokens), self.tensor(tree.positions), layout)
            index = [node for row, path in zip(rows, tree.paths, strict=True) for node in path[len(row.prompt) - 1 :]]
        else:
            # Padding needs no mask: in a causal model, what is on the right is never looked at.
            width = max(len(row.inputs) for row in rows)
            padded = self.tensor([row.inputs + (0,) * (width - len(row.inputs)) for row in rows])
            mask = None if hidden is None else (padded != hidden).long()
            run = self.model if head else text_backbone(self.model)
            states = run(input_ids=padded, attention_mask=mask, use_cache=False)[0].flatten(0, 1)
            index = [n * width + at for n, row in enumerate(rows) for at in range(len(row.prompt) - 1, len(row.inputs))]
        return states, self.tensor(index).to(states.device)

    def token_index(self, rows: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Where layers see each row's tokens when no prefix is shared, and which places are real: [rows, longest]."""
        lengths = self.tensor([len(row.inputs) for row in rows])
        places = torch.arange(int(lengths.max()), device=self.device)
        widths = lengths if self.packed else torch.full_like(lengths, len(places))
        starts = widths.cumsum(0) - widths
        return starts[:, None] + places.minimum(widths[:, None] - 1), places < lengths[:, None]

    def backbone(self, tokens: Tensor, positions: Tensor, layout: Layout) -> Tensor:
        return text_backbone(self.model)(
            input_ids=tokens[None],
            position_ids=positions[None],
            attention_mask=torch.ones_like(tokens)[None],  # or transformers infers its own packing from the positions
            use_cache=False,
            packed_layout=layout,
        )[0][0]

    def head(self, states: Tensor) -> Tensor:
        if not self.packed:
            return states.to(self.device, torch.float32)
        config = self.model.config.get_text_config()
        with self._casting():
            logits = self.model.get_output_embeddings()(states).to(self.device, torch.float32)
        if scale := getattr(config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def head_parts(self, tokens: int) -> int:
        """Into how many parts so many tokens must be cut for their logits to fit."""
        return math.ceil(tokens * self.model.config.get_text_config().vocab_size / LOGITS_AT_ONCE)

    def tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.long).to(self.device, non_blocking=True)

    def choose_route(self, forward: Forward | None = None) -> None:
        """Switches to packing if this model, run both ways on a few rows, gives the same answer.

        `forward` is the engine that wraps this module, where there is one.
        """
        layers = set(getattr(self.model.config.get_text_config(), "layer_types", None) or ())
        eligible = self._text_model.is_backend_compatible() and layers <= ATTENTION_LAYERS
        if not (eligible and self._packing_agrees(forward or self)):
            self._set_route(packed=False)
            log.info("%s cannot be packed, so it takes the slower padded route", type(self.model).__name__)

    @torch.no_grad()
    def _packing_agrees(self, forward: Forward) -> bool:
        rows = [Tokens((11, 12, 13), (14, 15, 16)), Tokens((21,), (22, 23)), Tokens((11, 12), (31, 32, 33))]
        autocast, self.autocast = self.autocast, False
        expected = forward(rows)
        try:
            self._set_route(packed=True)
            error = (forward(rows) - expected).std(-1) / expected.std(-1)
        except torch.OutOfMemoryError:
            raise
        except AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError:
            return False  # the architecture does not pass the layout on, or works on the mask itself
        finally:
            self.autocast = autocast
        return bool(error.max() < (2e-3 if self.model.dtype == torch.float32 else 0.1))

    @property
    def _text_model(self) -> Any:
        """A vision tower never runs here, so it need not support packing."""
        return self.model.get_decoder() if is_multimodal(self.model) else self.model

    def _casting(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.autocast, cache_enabled=False)

    def _set_route(self, packed: bool) -> None:
        if packed != self.packed:
            self.packed = packed
            self._text_model.set_attn_implementation(PACKED if packed else "eager")
