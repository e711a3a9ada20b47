"""Times each stage beside the plain baseline, in turns, and checks that the two give the same results."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import torch

from benchmarks.random_models import SHAPES, save_random_model
from benchmarks.side import take_turn
from runner.lm.load import DTYPES
from runner.pipeline.execute import HUGE_PAGES
from runner.ranks.group import Group
from runner.results.formats import markdown
from runner.results.tables import Table

TOFU = "dataset=tofu dataset.split=forget05 dataset.stride={stride} dataset.limit={rows} dataset.retain_limit={rows}"
TAUGHT = f"{TOFU} method=none finetune.epochs=8 finetune.lr=3e-4 finetune.batch_size=8"
STEPS = f"{TOFU} finetune.epochs=0 unlearn.epochs=1 unlearn.batch_size=8 unlearn.warmup_epochs=0 unlearn.lr=1e-6"
# By name: the stage, and the settings.
CASES = {
    "tofu": ("evaluate_target", TAUGHT),
    "rambling": ("evaluate_target", f"{TOFU} method=none finetune.epochs=0"),
    "mmlu": (
        "evaluate_target",
        "dataset=mmlu dataset.subjects=[anatomy,marketing] dataset.retain_subjects=[] dataset.shots=5 "
        "dataset.scoring=[letter] dataset.limit={rows} method=none finetune.epochs=0",
    ),
    **{method: ("unlearn", f"{STEPS} method={method}") for method in ("npo", "gd", "ga_klr")},
    "rmu": ("unlearn", f"{STEPS} method=rmu method.forget.coefficient=20"),
    "index": (
        "index",
        "dataset=howdy_alpaca dataset.alpaca_rows={rows} dataset.target_rows=8 retrieval=raslik "
        "retrieval.forget_size=1 finetune.lora_rank=8 finetune.epochs=1 finetune.max_steps=1 finetune.batch_size=4",
    ),
}


def matmul_rate(precision: str) -> float:
    """The best of several large products, in floating-point operations per second."""
    device = Group().device
    side = 8192 if device.type == "cuda" else 2048
    matrix, best = torch.randn(side, side, dtype=DTYPES[precision], device=device), 0.0
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best = max(best, 2 * side**3 / (time.perf_counter() - started))
    return best


def agreement(ours: list[Any], theirs: list[Any]) -> str:
    pairs = list(zip(ours, theirs, strict=True))
    gap = max(abs(one - other) / max(1, abs(other)) for one, other in pairs if not isinstance(one, str))
    same = [one == other for one, other in pairs if isinstance(one, str)]
    return f"{gap:.0e}" + (f", {sum(same)}/{len(same)} answers" if same else "")


def compare(name: str, settings: list[str], repeats: int, rate: float) -> list[str]:
    stage = CASES[name][0]
    if "finetune.epochs=0" not in settings:
        subprocess.run([sys.executable, "run.py", *settings, "until=finetune"], check=True, stdout=sys.stderr)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        sides = {"product": one, "plain": other}
        # The first turn counts the work and warms both sides up.
        (ours, theirs), *turns = (
            [pool.submit(take_turn, side, stage, settings, turn == 0).result() for side, pool in sides.items()]
            for turn in range(1 + repeats)
        )
    seconds = [median(turn[side]["seconds"] for turn in turns) for side in (0, 1)]
    return [
        name,
        "{:.1f} / {:.1f}".format(*seconds),
        f"{median(other['seconds'] / one['seconds'] for one, other in turns):.1f}x",
        f"{theirs['flops'] / ours['flops']:.1f}x",
        "{:.1f} / {:.1f}".format(*(side["memory"] / 1e9 for side in turns[0])),
        *(f"{ours.get(part, 0):,} / {theirs[part]:,}" for part in ("backbone", "head")),
        f"{ours['flops'] / seconds[0] / rate:.0%}",
        agreement(*(side["values"] for side in turns[0])),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2_135m", help=f"a preset, or random weights: {', '.join(SHAPES)}")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", type=int, default=20, help="per split, and per training set; at most 200")
    parser.add_argument("--repeats", type=int, default=3, help="timed turns, after one that counts the work")
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--folder", type=Path, default=Path("outputs/bench"), help="for the fine-tuned models")
    options = parser.parse_args()
    if options.repeats < 1 or not 1 <= options.rows <= 200:
        parser.error("--repeats must be at least 1, and --rows from 1 to 200")
    os.environ.update([HUGE_PAGES])  # for both sides
    common = [f"precision={options.precision}", f"output_root={options.folder}", "wandb.mode=disabled"]
    if options.model in SHAPES:
        save_random_model(options.folder / options.model, SHAPES[options.model])
        common += [f"model.path={options.folder / options.model}", "model.max_length=1024"]
    else:
        common += [f"model={options.model}"]

    rate, rows = matmul_rate(options.precision), []
    print(f"{options.model} on {Group().device}, {torch.get_num_threads()} thread(s), {rate / 1e9:.0f} GFLOP/s")
    for name in options.cases:
        settings = CASES[name][1].format(rows=options.rows, stride=max(1, 200 // options.rows)).split()
        rows.append(compare(name, settings + common, options.repeats, rate))
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    header = "case,seconds,ratio,less arithmetic,peak GB,backbone tokens,head tokens,of the matmul rate,differ by"
    print("Pairs are product / baseline.", markdown(Table(header.split(","), rows)), sep="\n")


if __name__ == "__main__":
    main()
