"""Checks every stage on a GPU, in bf16 and through DeepSpeed, against fp32. Needs no network.

Each case is a whole run of `run.py` on a random model. The tiny model's baseline runs on the CPU.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file

from benchmarks.random_models import SHAPES, save_random_model

RUN = Path(__file__).resolve().parents[1] / "run.py"

COMMON = (
    "dataset.people=6 dataset.forget_people=2 finetune.epochs=1 finetune.batch_size=7 finetune.lr=1e-4 "
    "unlearn.epochs=2 unlearn.batch_size=7 unlearn.eval_every=2 engine.micro_batch=2 engine.decode_rows=8 "
    "evaluate.max_new_tokens=20 wandb.mode=disabled"
)
OFFLOAD = "engine.offload_optimizer=true engine.offload_parameters=true engine.gradient_checkpointing=true"
# Per model and baseline: the variations that must agree with it.
CASES = {
    "tiny": {
        "method=ga_klr": [
            "engine=single",
            "engine=single precision=bf16",
            "engine=zero1",
            "engine=zero2 precision=bf16",
            "engine=zero3",
            f"engine=zero3 {OFFLOAD}",
        ],
        "method=npo unlearn.lora_rank=4 unlearn.lr=1e-3": ["engine=single", "engine=zero3 precision=bf16"],
        "method=rmu unlearn.lr=1e-3": ["engine=zero3"],
    },
    "1b": {"method=npo": ["engine=single precision=bf16", "engine=zero3 precision=bf16"]},
}
# The most that the weights may differ, as a share of the update; the most that a row's loss may
# differ; and the least share of generations that must be the same. bf16 flips near-ties, which
# are common in a random model.
LIMITS = {"fp32": (1e-2, 1e-3, 0.95), "bf16": (0.6, 0.1, 0.0)}


def weights(folder: Path | str) -> torch.Tensor:
    tensors = load_file(Path(folder) / "model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def run(model: Path, settings: str, on_cpu: bool = False) -> tuple[torch.Tensor, list[dict]]:
    """What unlearning changed in the weights, and the per-example rows. Nothing is cached from one case to the next."""
    root = Path(tempfile.mkdtemp(dir=model.parent))
    places = [f"model.path={model}", f"output_root={root}", f"hydra.run.dir={root}"]
    done = subprocess.run(
        [sys.executable, RUN, *COMMON.split(), *settings.split(), *places],
        env=os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}),
        capture_output=True,
        text=True,
    )
    if done.returncode or "cannot be packed" in done.stderr:
        raise RuntimeError(f"{settings} failed:\n{done.stderr[-4000:]}")
    result = json.loads((root / "result.json").read_text())
    lines = [line for file in sorted(root.glob("examples/*/*")) for line in file.read_text().splitlines()]
    update = weights(result["stages"]["unlearn"]["path"]) - weights(result["stages"]["finetune"]["path"])
    shutil.rmtree(root)
    return update, [json.loads(line) for line in lines]


def check(name: str, baseline: Future, variation: Future) -> bool:
    try:
        (expected, expected_rows), (got, rows) = baseline.result(), variation.result()
    except RuntimeError as error:
        print(f"FAIL {name}: {error}", flush=True)
        return False
    pairs = list(zip(rows, expected_rows, strict=True))
    drift = float((got - expected).norm() / expected.norm())
    loss_gap = max(abs(row["loss"] - other["loss"]) for row, other in pairs)
    same = [row["generation"] == other["generation"] for row, other in pairs if row["generation"] is not None]
    most_drift, most_gap, least_same = LIMITS["bf16" if "bf16" in name else "fp32"]
    good = drift <= most_drift and loss_gap <= most_gap and sum(same) >= least_same * len(same)
    figures = f"weights {drift:.1e}, loss {loss_gap:.1e}, generations {sum(same)}/{len(same)}"
    print(f"{'ok  ' if good else 'FAIL'} {name}: {figures}", flush=True)
    return good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--allow-cpu", action="store_true", help="try the script itself without a GPU")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    options = parser.parse_args()
    if not (torch.cuda.is_available() or options.allow_cpu):
        sys.exit("error: no CUDA device is visible")
    ranks = torch.cuda.device_count() or 2
    print(
        f"{ranks} x {torch.cuda.get_device_name() if torch.cuda.is_available() else 'CPU'}, torch {torch.__version__}"
    )

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        checks = []
        for name in options.models:
            save_random_model(model := Path(scratch, name), SHAPES[name])
            for baseline, variations in CASES[name].items():
                expected = pool.submit(run, model, baseline, on_cpu=name == "tiny")
                for variation in variations:
                    settings = f"{baseline} {variation}" + f" engine.ranks={ranks}" * ("zero" in variation)
                    checks.append((f"{name} {settings}", expected, pool.submit(run, model, settings)))
        results = [check(*arguments) for arguments in checks]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
