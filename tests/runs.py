"""Runs the program on a tiny model, in this process or as users do."""

import json
import socket
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from safetensors.torch import load_file

from runner.cache.store import Store
from runner.cli import main as cli
from runner.cli import parsing
from runner.cli.composing import CONF
from runner.pipeline.dry_run import rehearse
from runner.ranks.group import Group

ROOT = Path(__file__).parents[1]
METHODS = sorted(path.stem for path in (ROOT / "conf/method").glob("*.yaml") if "_target_" in path.read_text())

# Ten forget rows in batches of seven: uneven over ranks and micro-batches, with a short last batch.
SMALL = [
    "dataset.people=5",
    "dataset.forget_people=2",
    "finetune.epochs=1",
    "finetune.lr=1e-2",
    "unlearn.epochs=2",
    "unlearn.lr=1e-3",
    "unlearn.batch_size=7",
    "evaluate.max_new_tokens=6",
    "wandb.mode=disabled",
]
SHORT_SAMPLES = "+method.forget.max_new_tokens=12"


def parse(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", list(overrides), return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    settings = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
    return parsing.parse(OmegaConf.to_container(settings, resolve=True))


class Runner:
    def __init__(self, folder, model_folder):
        self.folder, self.model_folder = folder, model_folder
        self._numbers = count()

    def overrides(self, *overrides, root="out"):
        other_data = any(item.startswith("dataset=") for item in overrides)
        small = [item for item in SMALL if not (item.startswith("dataset.") and other_data)]
        small += [SHORT_SAMPLES] * ("method=altpo" in overrides)
        return [f"model.path={self.model_folder}", f"output_root={self.folder / root}", *small, *overrides]

    def run(self, *overrides, root="out"):
        """Returns result.json, with its `folder` added; None if there is none."""
        folder = self.folder / f"run{next(self._numbers)}"
        with patch.object(sys, "argv", ["run.py", *self.overrides(f"hydra.run.dir={folder}", *overrides, root=root)]):
            cli.main()
        return read_result(folder) if (folder / "result.json").exists() else None

    def start(self, *overrides, root="out", flags=(), **options):
        command = [sys.executable, str(ROOT / "run.py"), *flags, *self.overrides(*overrides, root=root)]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=ROOT, **options
        )

    def stages(self, *overrides, root="out"):
        """Each stage's job and cache entry. AltPO's samples are drawn, because unlearning depends on them."""
        parsed = parse(*self.overrides(*overrides, root=root))
        run = rehearse(parsed)
        if (sampling := run.waits_for) and sampling.job.label == "alternatives":
            sampling.cached.ensure(lambda folder: sampling.job.run(folder, Group(), parse().engine))
            run = rehearse(parsed)
        return {name: stage for name, stage in run.stages.items() if stage.job.listed}

    def published(self, root="out"):
        return [entry.name for entry in Store.under(self.folder / root).entries() if entry.done]


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ranks_of(pid):
    children = [child for child in psutil.Process(pid).children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "runner.ranks.worker" in child.cmdline()]


def assert_ended(processes):
    _, left = psutil.wait_procs(processes, timeout=5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


def read_result(folder):
    return json.loads((folder / "result.json").read_text()) | {"folder": folder}


def cached(result):
    return {name: stage["cached"] for name, stage in result["stages"].items()}


def weights(folder):
    tensors = load_file(Path(folder) / "model.safetensors")
    assert all(tensor.dtype == torch.float32 for tensor in tensors.values())
    # GPT-2 and Bloom keep a key bias in these. Softmax ignores it, so Adam moves it by rounding noise alone.
    names = [name for name in sorted(tensors) if not name.endswith(("c_attn.bias", "query_key_value.bias"))]
    return torch.cat([tensors[name].flatten() for name in names]).double()


def disagreement(start, one, other):
    """The distance between two trained models, as a share of the first one's update."""
    return float((weights(one) - weights(other)).norm() / (weights(one) - weights(start)).norm())
