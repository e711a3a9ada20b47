"""Compares the top rows by sketched gradients with those by exact ones, and across sketch seeds.

The arguments are overrides of `run.py`; they must fine-tune with LoRA. The exact gradients come from
autograd, one row at a time, with each tensor scaled to length 1 as in the sketch.
"""

import json
import subprocess
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from peft import PeftModel

from runner.cache.store import Store
from runner.cli import parsing
from runner.lm.load import load_encoder, load_weights
from runner.retrieval.ranking import rank, read_ranking

RUN = Path(__file__).resolve().parents[1] / "run.py"
SEEDS = (0, 1, 2)


def retrieve(seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        settings = ["retrieval=raslik", f"retrieval.retriever.sketch.seed={seed}", "until=retrieve"]
        subprocess.run([sys.executable, RUN, *sys.argv[1:], *settings, f"hydra.run.dir={folder}"], check=True)
        return json.loads(Path(folder, "result.json").read_text())


def exact_ranking(result: dict) -> list[int]:
    parsed = parsing.parse(result["config"])
    base = parsed.model.resolve(Store.under(parsed.output_root).digests)
    corpus = parsed.dataset.load(parsed.data_folder).corpus
    adapter = Path(result["stages"]["finetune"]["path"], "adapter")
    model = PeftModel.from_pretrained(load_weights(base, torch.float32), adapter, is_trainable=True).eval()
    encode, weights = load_encoder(base), [weight for weight in model.parameters() if weight.requires_grad]
    print(f"{sum(weight.numel() for weight in weights)} LoRA weights")

    def gradient(example) -> torch.Tensor:
        row = encode(example)
        logits = model(input_ids=torch.tensor([row.inputs]), logits_to_keep=len(row.answer)).logits[0]
        parts = torch.autograd.grad(torch.nn.functional.cross_entropy(logits, torch.tensor(row.answer)), weights)
        return torch.nn.functional.normalize(torch.cat([part.flatten() / part.norm() for part in parts]), dim=0)

    queries = torch.stack([gradient(example) for example in corpus.queries])
    return [row for row, _ in rank(np.stack([queries @ gradient(row) for row in corpus.rows], axis=1))]


def main() -> None:
    results = [retrieve(seed) for seed in SEEDS]
    size = results[0]["config"]["retrieval"]["forget_size"]
    rankings = {"exact": exact_ranking(results[0])}
    for seed, result in zip(SEEDS, results, strict=True):
        rankings[f"seed {seed}"] = [row for row, _ in read_ranking(Path(result["stages"]["retrieve"]["path"]))]
    for (name, one), (other_name, other) in combinations(rankings.items(), 2):
        top, bottom = (len(set(one[end]) & set(other[end])) for end in (slice(size), slice(-size, None)))
        print(f"{name} and {other_name} share {top} of the top {size}, and {bottom} of the bottom {size}")


if __name__ == "__main__":
    main()
