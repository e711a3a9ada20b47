"""One side of one comparison, in a process of its own. Arguments: product|plain count|time STAGE OVERRIDE..."""

import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from transformers.pytorch_utils import Conv1D

from benchmarks import plain
from runner import cli, experiment
from runner.evaluate.job import EvaluateJob
from runner.evaluate.rows import read_splits
from runner.files import read_jsonl
from runner.lm.load import load_config
from runner.plan import Plan
from runner.ranks.group import Group
from runner.retrieval.index import open_index
from runner.store import Store
from runner.train.job import CURVES, TrainJob


class Work(Counter):
    """Counts tokens, and the linear layers' arithmetic in both directions."""

    vocabulary = 0

    def __call__(self, module: Any, inputs: Any, output: Any) -> None:
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings == self.vocabulary:
            self["backbone"] += inputs[0].numel()
        elif isinstance(module, torch.nn.Linear | Conv1D):
            tokens = output.shape[:-1].numel()
            self["head"] += tokens * (output.shape[-1] == self.vocabulary)
            product = 2 * tokens * module.weight.numel()
            self["flops"] += product
            if output.requires_grad:
                backward = product * (inputs[0].requires_grad + module.weight.requires_grad)
                output.register_hook(lambda _: self.update(flops=backward))


def parse(overrides: list[str]) -> experiment.Experiment:
    with initialize_config_dir(str(cli.CONF), version_base="1.3"):
        config = compose("config", overrides, return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    settings: Any = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return experiment.parse(OmegaConf.to_object(settings))


def product(job: Any, folder: Path, parsed: experiment.Experiment) -> list[float | str]:
    job.run(folder, Group(), parsed.engine)
    if isinstance(job, TrainJob):
        return [point["loss"] for point in read_jsonl(folder / CURVES)[1:]]
    if isinstance(job, EvaluateJob):
        splits, columns = read_splits(folder, job.splits).values(), ("loss", "generation")
        return [row[name] for rows in splits for name in columns for row in rows if row[name] is not None]
    return plain.cosines(torch.from_numpy(open_index(folder)))


def main(side: str, counting: str, stage: str, *overrides: str) -> None:
    parsed = parse(list(overrides))
    plan = Plan(parsed, Store.under(parsed.output_root))
    job, work = plan.stages[stage].job, Work()
    work.vocabulary = load_config(plan.model).vocab_size
    baseline: Any = {"evaluate_target": plain.evaluate, "unlearn": plain.train, "index": plain.index}[stage]
    # Both sides would import these lazily, inside the time.
    import deepspeed, peft, rouge_score.rouge_scorer  # noqa: E401, F401, I001

    if counting == "count":
        torch.nn.modules.module.register_module_forward_hook(work)
    torch.ones(1, device=plain.DEVICE)  # starts CUDA
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        values = product(job, Path(folder), parsed) if side == "product" else baseline(job, Path(folder))
        seconds = time.perf_counter() - started
    # getrusage's figure would start from the parent's peak.
    host = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    memory = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else host
    print(json.dumps({"seconds": seconds, "memory": memory, "values": values, **work}))


if __name__ == "__main__":
    main(*sys.argv[1:])
