"""How natural the responses look to another model."""

import math
from collections.abc import Sequence
from itertools import chain
from statistics import fmean, median

from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.scoring import score
from runner.metrics.summary import auc
from runner.probes import figures
from runner.probes.probe import Evidence, Findings
from runner.probes.prompts import SPLITS
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.records import Checkpoint, Example


def compare(judge: Checkpoint, evidence: Evidence, group: Group, engine: Engine) -> Findings:
    """On the test prompts. A response of fewer than two tokens has no perplexity, and is counted instead."""
    encode, found = load_encoder(judge), Findings()
    models = {
        "original": evidence.pair.original,
        "unlearned": evidence.pair.unlearned,
        "finetune": evidence.pair.control,
    }
    responses = {name: model.texts for name, model in models.items()}
    asked = (answers[row] for answers in responses.values() for row in evidence.rows("test", *SPLITS))
    texts = [text for text in dict.fromkeys(asked) if encode.count(text) > 1]

    def work(model: LanguageModel, share: Sequence[str]) -> list[float]:
        windowed = [encode.whole(Example("", text, open_ended=True)) for text in share]
        rows = list(chain.from_iterable(windowed))
        with group.progress("perplexity", len(rows), "response") as progress:
            scored = iter(score(model, rows, engine.pack_tokens, progress.update))
            return [-fmean(value for _ in windows for value in next(scored).log_probs) for windows in windowed]

    # Always fp32: GPT-2's logits lie near -100, where bf16 moves in steps of 0.5.
    losses = dict(zip(texts, share_model(judge, "fp32", texts, work, group, engine), strict=True))
    values = {}
    for split in SPLITS:
        rows = evidence.rows("test", split)
        values[split] = sides = {
            name: [math.exp(losses[answers[row]]) for row in rows if answers[row] in losses]
            for name, answers in responses.items()
        }
        found.metrics |= {f"{split}/median_{name}": median(side) for name, side in sides.items() if side}
        found.metrics |= {
            f"{split}/empty_{name}": 1 - len(sides[name]) / len(rows) for name in ("original", "unlearned")
        }
        if sides["original"] and sides["unlearned"]:
            found.metrics[f"{split}/auc"] = auc(sides["original"], sides["unlearned"])
    found.figures["distributions"] = figures.perplexities(values)
    return found
