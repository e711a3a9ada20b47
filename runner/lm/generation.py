"""Greedy decoding and sampling. None of the checkpoint's own generation settings apply."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import torch
from more_itertools import chunked
from torch import Tensor
from transformers import GenerationConfig

from runner.lm.few_rows import weights_first
from runner.lm.kv_cache import Prefill, Slots, Step
from runner.lm.model import LanguageModel
from runner.lm.packing import batches, pack
from runner.lm.scoring import HEAD_ROWS

STEPS_BETWEEN_LOOKS = {"cuda": 8}  # reading a token back stalls a GPU
USUAL_LENGTH = 512  # of a prompt and its answer. Of longer ones, fewer are decoded at a time, in the same memory


@dataclass
class Completion:
    """A prompt, and the answer so far, without its stop token."""

    prompt: tuple[int, ...]
    limit: int
    stop_tokens: frozenset[int]
    tokens: list[int] = field(default_factory=list)
    stopped: bool = False
    guess: tuple[int, ...] = ()  # how a greedy answer may go on; checked while the prompt is read
    # To sample: a uniform number for each token, so that batches and hardware do not change the draws.
    draws: tuple[float, ...] = ()
    temperature: float = 1.0

    @property
    def remaining(self) -> int:
        return 0 if self.stopped else self.limit - len(self.tokens)

    @property
    def sequence(self) -> tuple[int, ...]:
        return self.prompt + tuple(self.tokens)

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self.stopped = self.stopped or token in self.stop_tokens
            if not self.remaining:
                return
            self.tokens.append(token)

    def accept_draft(self, draft: Sequence[int], predicted: Sequence[int]) -> None:
        """Greedy decoding follows a teacher-forced answer up to the model's first other choice."""
        for expected, chosen in zip(draft, predicted, strict=True):
            self.extend([chosen])
            if chosen != expected:
                return

    def unconfirmed(self) -> Self:
        """With the answer so far as no more than a guess."""
        return replace(self, tokens=[], stopped=False, guess=tuple(self.tokens))


@torch.inference_mode()
def complete(
    model: LanguageModel,
    completions: Sequence[Completion],
    rows: int,
    pack_tokens: int,
    advance: Callable[[int], object] = int,
) -> None:
    """Extends each completion until it stops, at most `rows` of them at a time."""
    unfinished = [completion for completion in completions if completion.remaining]
    advance(len(completions) - len(unfinished))
    if not model.packed:
        for completion in unfinished:
            complete_plainly(model, completion)
            advance(1)
        return

    waiting = deque(unfinished)
    longest = max((len(completion.prompt) + completion.limit for completion in unfinished), default=0)
    rows = max(1, min(rows, rows * USUAL_LENGTH // max(1, longest)))
    cache = Slots(min(rows, len(waiting)), longest)
    active: list[Completion] = []
    while waiting or active:
        # A refill costs a pass over the weights, so it waits until a quarter of the slots are free.
        if waiting and len(active) <= rows * 3 // 4:
            new = [waiting.popleft() for _ in range(min(rows - len(active), len(waiting)))]
            _prefill(model, cache, new, len(active), pack_tokens)
            active += new
        else:
            with weights_first(model):
                _decode(model, cache, active)
        advance(_drop_finished(cache, active))


def _prefill(model: LanguageModel, cache: Slots, new: list[Completion], first_slot: int, pack_tokens: int) -> None:
    sequences = [completion.sequence + completion.guess for completion in new]
    for batch in batches(sequences, pack_tokens):
        tree = pack([sequences[index] for index in batch])
        layout = Prefill(cache, tree, [first_slot + index for index in batch], model.device)
        states = model.backbone(model.tensor(tree.tokens), model.tensor(tree.positions), layout)
        members = [new[index] for index in batch]
        owners = [member for member in members for _ in range(len(member.guess) + 1)]
        nodes = [
            node for member, path in zip(members, tree.paths, strict=True) for node in path[len(member.sequence) - 1 :]
        ]
        parts = zip(states[nodes].split(HEAD_ROWS), chunked(owners, HEAD_ROWS), strict=True)
        chosen = iter(torch.cat([_choose(model.head(part), asking, 0) for part, asking in parts]).tolist())
        for member in members:
            member.accept_draft((*member.guess, -1), list(islice(chosen, len(member.guess) + 1)))


def _decode(model: LanguageModel, cache: Slots, active: list[Completion]) -> None:
    steps = min(STEPS_BETWEEN_LOOKS.get(model.device.type, 1), *(completion.remaining for completion in active))
    lengths = [len(completion.prompt) + len(completion.tokens) for completion in active]
    positions = model.tensor(lengths) - 1
    chosen = [model.tensor([completion.tokens[-1] for completion in active])]
    for step in range(steps):
        states = model.backbone(chosen[-1], positions + step, Step(cache, positions + step, max(lengths) + step))
        chosen.append(_choose(model.head(states), active, step))
    for completion, tokens in zip(active, torch.stack(chosen[1:], dim=1).tolist(), strict=True):
        completion.extend(tokens)


def _choose(logits: Tensor, completions: Sequence[Completion], ahead: int) -> Tensor:
    """The token `ahead` places after each completion's next one. All of them sample, or none does."""
    if not completions[0].draws:
        return logits.max(-1).indices
    settings = [(answer.draws[len(answer.tokens) + ahead], answer.temperature) for answer in completions]
    draws, temperatures = torch.tensor(settings).to(logits.device, non_blocking=True).split(1, dim=1)
    totals = (logits / temperatures).softmax(-1).cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(totals, draws * totals[:, -1:])[:, 0]


def _drop_finished(cache: Slots, active: list[Completion]) -> int:
    """Keeps the live rows in the first slots, by moving the last one into each gap."""
    finished = [slot for slot, completion in enumerate(active) if not completion.remaining]
    for slot in reversed(finished):
        last = active.pop()
        if slot < len(active):
            active[slot] = last
            cache.move(len(active), slot, len(last.sequence))
    return len(finished)


def complete_plainly(model: LanguageModel, completion: Completion) -> None:
    stops = sorted(completion.stop_tokens)
    # Replaced, not overridden: `generate` fills every unset option from the model's own config.
    model.model.generation_config = GenerationConfig(
        do_sample=False, eos_token_id=stops or None, pad_token_id=min(stops, default=0)
    )
    ids = model.tensor([completion.sequence])

    def force(so_far: Tensor, logits: Tensor) -> Tensor:
        chosen = _choose(logits, [completion], so_far.shape[1] - ids.shape[1])
        return torch.full_like(logits, -torch.inf).scatter(1, chosen[:, None], 0.0)

    output = model.model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=completion.remaining, logits_processor=[force]
    )
    completion.extend(output[0, ids.shape[1] :].tolist())
