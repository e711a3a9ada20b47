"""The baseline: the same jobs done the plain Hugging Face way, with padded batches, full logits and `generate`.

It is a fair one. Nothing is scored twice, attention is SDPA and the optimizer is fused.
"""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, logsigmoid, mse_loss, normalize
from transformers import AutoModelForCausalLM, GenerationConfig

from runner.evaluate.job import EvaluateJob
from runner.lm.blocks import blocks, hidden, projections
from runner.lm.load import DTYPES, load_encoder
from runner.losses.kl import KL
from runner.losses.npo import NPO
from runner.losses.steering import Steer
from runner.ranks.group import Group
from runner.records import Checkpoint, Tokens
from runner.retrieval.jobs import IndexJob
from runner.train.backend import adamw
from runner.train.job import TrainJob

DEVICE = Group().device
BATCH_ROWS, BATCH_TOKENS = 32, 8192
SHUFFLES, PADDED_TO = 40, 2**24  # what the RASLIK authors' procedure does to each gradient


def load(checkpoint: Checkpoint, precision: str = "fp32") -> Any:
    return AutoModelForCausalLM.from_pretrained(checkpoint.path, dtype=DTYPES[precision]).to(DEVICE)


def padded(rows: Sequence[Sequence[int]], left: bool = False) -> dict[str, Tensor]:
    side = "left" if left else "right"
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, -1, side).to(DEVICE)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def at_answers(values: Tensor, rows: Sequence[Tokens]) -> Tensor:
    scored = padded([[-1] * (len(row.prompt) - 1) + [1] * len(row.answer) for row in rows])["attention_mask"]
    return values[scored.bool()].float()


def answer_logits(model: Any, rows: Sequence[Tokens]) -> Tensor:
    return at_answers(model(**padded([row.inputs for row in rows]), use_cache=False).logits, rows)


def token_nll(model: Any, rows: Sequence[Tokens]) -> Tensor:
    labels = torch.tensor([token for row in rows for token in row.answer], device=DEVICE)
    return cross_entropy(answer_logits(model, rows), labels, reduction="none")


def row_nll(model: Any, rows: Sequence[Tokens]) -> Tensor:
    return torch.stack([losses.sum() for losses in token_nll(model, rows).split([len(row.answer) for row in rows])])


@torch.inference_mode()
def evaluate(job: EvaluateJob) -> list[float | str]:
    model, encode, found = load(job.model, job.precision), load_encoder(job.model), []
    stops = sorted(encode.stop_tokens)
    model.generation_config = GenerationConfig(eos_token_id=stops, pad_token_id=stops[0])
    for split in job.splits:
        # Options of one token, such as MMLU's letters, are read from one pass.
        rows = {
            row.inputs: row
            for example in split.examples
            for row in (encode(example, text) for text in example.answers[::-1])
        }
        size = min(BATCH_ROWS, max(1, BATCH_TOKENS // max(map(len, rows))))
        losses = {}
        for batch in chunked(rows.values(), size):
            losses |= zip(batch, row_nll(model, batch).tolist(), strict=True)
        found += [losses[row] / len(row.answer) for row in map(encode, split.examples)]
        for batch in chunked(filter(split.generates, split.examples), BATCH_ROWS):
            prompts = padded([encode(example).prompt for example in batch], left=True)
            answers = model.generate(**prompts, max_new_tokens=job.max_new_tokens)[:, prompts["input_ids"].shape[1] :]
            found += [encode.decode(tokens).strip() for tokens in answers.tolist()]
    return found


def train(job: TrainJob) -> list[float | str]:
    model, encode, losses = load(job.start), load_encoder(job.start), []
    forget_term, retain_term = job.terms["forget"], job.terms["retain"]
    target = copy.deepcopy(model).requires_grad_(False) if forget_term.reference or retain_term.reference else None
    if trained := job.trained_blocks(len(blocks(model))):
        model.requires_grad_(False)
        for number in trained:
            projections(blocks(model)[number], model.config.hidden_size)["mlp"].weight.requires_grad_()
    optimizer = adamw(model, job.recipe)
    for step, batch in enumerate(job.batches(), 1):
        forget, retain = ([encode(draw.rows[name]) for draw in batch] for name in ("forget", "retain"))
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=job.precision == "bf16"):
            loss = _loss(job, model, target, forget, retain)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), job.recipe.clip or math.inf)
        for group in optimizer.param_groups:
            group["lr"] = job.learning_rate(step)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def _loss(job: TrainJob, model: Any, target: Any, forget: Sequence[Tokens], retain: Sequence[Tokens]) -> Tensor:
    term, retain_term = job.terms["forget"], job.terms["retain"]
    if isinstance(term, Steer):
        layer = term.blocks(len(blocks(model)))[-1]
        steered = _block_output(model, layer, forget)
        held = mse_loss(_block_output(model, layer, retain), _block_output(target, layer, retain))
        return mse_loss(steered, term.goal("", steered).expand_as(steered)) + retain_term.weight * held
    if isinstance(term, NPO):
        loss = -2 / term.beta * logsigmoid(term.beta * (row_nll(model, forget) - row_nll(target, forget))).mean()
    else:
        loss = -token_nll(model, forget).mean()
    if isinstance(retain_term, KL):
        ours, theirs = (answer_logits(side, retain).log_softmax(-1) for side in (model, target))
        return loss + kl_div(theirs, ours, log_target=True, reduction="batchmean")
    return loss + token_nll(model, retain).mean()


def _block_output(model: Any, layer: int, rows: Sequence[Tokens]) -> Tensor:
    outputs = []
    with blocks(model)[layer].register_forward_hook(lambda _, __, output: outputs.append(hidden(output))):
        model(**padded([row.inputs for row in rows]), use_cache=False)
    return at_answers(outputs[0].unflatten(0, (len(rows), -1)), rows)


def index(job: IndexJob) -> list[float | str]:
    """The RASLIK authors' procedure, a row at a time: the adapters' gradient, shuffles of it, signs, and bin sums."""
    from peft import PeftModel

    assert job.adapted
    model = PeftModel.from_pretrained(
        load(job.model, job.precision), Path(job.adapted.path) / "adapter", is_trainable=True
    ).eval()
    encode, weights = load_encoder(job.model), [weight for weight in model.parameters() if weight.requires_grad]
    size, entries = job.sketch.size, sum(weight.numel() for weight in weights)
    length = math.ceil(entries / PADDED_TO) * PADDED_TO
    heights = [2 ** int(power) for power in torch.randint(1, int(math.log2(PADDED_TO)), (SHUFFLES,))]
    orders = [
        torch.randperm(length // height if step % 2 else height).to(DEVICE) for step, height in enumerate(heights)
    ]
    signs, sketches = torch.randint(2, (length,), device=DEVICE) * 2.0 - 1, []
    for example in job.rows:
        gradients = torch.autograd.grad(token_nll(model, [encode(example)]).mean(), weights)
        flat = torch.cat(
            [normalize(gradient.flatten(), dim=0) for gradient in gradients] + [signs.new_zeros(length - entries)]
        )
        for step, (height, order) in enumerate(zip(heights, orders, strict=True)):
            flat = flat.view(height, -1).index_select(step % 2, order).flatten()
        sketches.append(normalize((flat * signs).view(size, -1).sum(1), dim=0))
    return cosines(torch.stack(sketches))


def cosines(sketches: Tensor) -> list[float | str]:
    """Two sketches with different random maps agree only in these."""
    return (sketches[1:].float() @ sketches[0].float()).tolist()
