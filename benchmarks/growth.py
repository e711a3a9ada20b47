"""Times the commands on usual inputs and on ten times as much, with a tiny random model."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from runner.core.files import write_json, write_jsonl

ROOT = Path(__file__).resolve().parents[1]
WIDE = (128256, 16, 32, 1, 2, 2)  # a real vocabulary on almost no model


def measured(*arguments: object) -> str:
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=ROOT
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds, code = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    return f"{seconds:.1f} s, {usage.ru_maxrss / 1e6:.2f} GB" + (f", exit status {code}" if code else "")


def save_model(folder: Path, shape: str) -> Path:
    """In another process, because a child's peak memory starts from its parent's."""
    code = f"from benchmarks.random_models import *; save_random_model(Path({str(folder)!r}), {shape})"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True)
    return folder


def rows_file(path: Path, count: int, words: int) -> Path:
    rng = random.Random(path.name)

    def text() -> str:
        return " ".join(f"w{int(rng.paretovariate(0.3)) % 50_000}" for _ in range(words))

    with path.open("w") as file:
        file.writelines(json.dumps({"question": text(), "answer": text()}) + "\n" for _ in range(count))
    return path


def cases(folder: Path) -> Iterator[tuple[str, str]]:
    model = save_model(folder / "tiny", "SHAPES['tiny']")
    run = ["run.py", f"model.path={model}", f"output_root={folder}", "wandb.mode=disabled"]
    yield "--help", measured("run.py", "--help")
    yield "An unknown key", measured(*run, "unlern.lr=1")
    yield "A value out of range", measured(*run, "unlearn.lr=-1")
    small = [*run, "finetune.epochs=1", "unlearn.epochs=1", "evaluate.max_new_tokens=4"]
    yield "A first run", measured(*small, f"hydra.run.dir={folder / 'first'}")
    yield "The same, cached, with W&B offline", measured(*small, "wandb.mode=offline")

    for count in (4_000, 40_000):
        files = [f"dataset.forget={rows_file(folder / 'forget.jsonl', count, 2)}", "unlearn.epochs=1", "until=unlearn"]
        yield (
            f"NPO on {count:,} rows",
            measured(*run, "+experiment=custom", *files, "method.retain.weight=0", "engine.micro_batch=32"),
        )
    for count in (57_000, 570_000):
        files = [
            f"dataset.{name}={rows_file(folder / f'{name}.jsonl', rows, 30)}"
            for name, rows in (("corpus", count), ("queries", 10))
        ]
        yield (
            f"BM25 and selection on {count:,} rows",
            measured(
                *run, "+experiment=custom", *files, "retrieval=bm25", "retrieval.only_matches=false", "until=retrieve"
            ),
        )

    result = json.loads((folder / "first/result.json").read_text())
    for count in (100, 1_000):
        for number in range(count):
            result["config"]["unlearn"] |= {"lr": 1e-6 * (1 + number // 5), "seed": number % 5}
            result["metrics"] |= {f"unlearned/{split}/rouge_l": random.random() for split in ("forget", "retain")}
            write_json(folder / f"sweep/{number}/result.json", result)
            shutil.copytree(folder / "first/curves", folder / f"sweep/{number}/curves", dirs_exist_ok=True)
        yield (
            f"A report of {count:,} runs",
            measured("-m", "runner.cli.report", folder / "sweep", "-o", folder / "report"),
        )

    write_jsonl(folder / "long.jsonl", ({"text": f"{number} " + "long " * 500} for number in range(4)))
    long = [f"model.path={save_model(folder / 'wide', str(WIDE))}", "model.max_length=2048", "unlearn.epochs=1"]
    long += [f"dataset.forget={folder / 'long.jsonl'}", "method=ga"]
    yield "4 rows of 2,048 tokens, whose logits would take 4.2 GB", measured(*run, "+experiment=custom", *long)


if __name__ == "__main__":
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    with tempfile.TemporaryDirectory() as scratch:
        for name, figures in cases(Path(scratch)):
            print(f"{name}: {figures}", flush=True)
