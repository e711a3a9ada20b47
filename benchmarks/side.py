"""One turn of one side of a comparison. Each side has a process of its own."""

import gc
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from transformers.pytorch_utils import Conv1D

from benchmarks import plain
from runner.cli import parsing
from runner.cli.composing import CONF
from runner.core.files import read_jsonl
from runner.evaluate.observe_job import ObserveJob
from runner.evaluate.rows import read_splits
from runner.lm.load import load_config
from runner.lm.model import LanguageModel
from runner.pipeline.dry_run import rehearse
from runner.pipeline.experiment import Experiment
from runner.ranks.group import Group
from runner.retrieval.index import open_index
from runner.train.job import TrainJob
from runner.train.learner import Learner
from runner.train.training import CURVES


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


def parse(overrides: list[str]) -> Experiment:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", overrides, return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    settings: Any = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return parsing.parse(OmegaConf.to_object(settings))


def product(job: Any, folder: Path, parsed: Experiment) -> list[float | str]:
    job.run(folder, Group(), parsed.engine)
    if isinstance(job, TrainJob):
        return [point["loss"] for point in read_jsonl(folder / CURVES)[1:]]
    if isinstance(job, ObserveJob):
        splits, columns = read_splits(folder, job.splits).values(), ("loss", "generation")
        return [row[name] for rows in splits for name in columns for row in rows if row[name] is not None]
    return plain.cosines(torch.from_numpy(open_index(folder)))


def take_turn(side: str, stage: str, overrides: list[str], counting: bool) -> dict[str, Any]:
    """The time runs from the first pass over real rows, and no model is saved."""
    parsed = parse(overrides)
    run = rehearse(parsed)
    job, work, started = run.stages[stage].job, Work(), []
    work.vocabulary = load_config(run.given["target"]).vocab_size
    baseline: Any = {"evaluate_target": plain.evaluate, "unlearn": plain.train, "index": plain.index}[stage]

    def watch() -> None:
        def start(*_: Any) -> None:
            started.append(time.perf_counter())
            hook.remove()

        hook = stack.enter_context(register_module_forward_pre_hook(start))

    def choose_route(*arguments: Any, original: Any = LanguageModel.choose_route) -> None:
        original(*arguments)
        watch()  # those passes were a part of loading

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(patch.object(Learner, "save"))
        stack.enter_context(patch("runner.train.loop.copy_side_files"))
        stack.enter_context(patch.object(LanguageModel, "choose_route", choose_route))
        watch()
        if counting:
            stack.enter_context(register_module_forward_hook(work))
        values = product(job, folder, parsed) if side == "product" else baseline(job)
        seconds = time.perf_counter() - started[-1]
    # getrusage's figure would start from the parent's peak.
    host = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    memory = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else host
    gc.collect()
    return {"seconds": seconds, "memory": memory, "values": values, **work}
