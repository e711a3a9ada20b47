import os
import socket
import subprocess
import sys
from unittest.mock import patch

import pytest

from runner.cli import main as cli
from runner.core.files import read_jsonl
from tests import wandb_log
from tests.runs import ROOT, finish


def everything_for_wandb(runner, result):
    files = [*(result["folder"] / "wandb").glob("offline-run-*/**/*"), *(runner.folder / "wandb-data").rglob("*")]
    return b"".join(file.read_bytes() for file in files if file.is_file())


def test_config_curves_and_metrics_are_logged_and_text_only_on_request(runner):
    result = runner.run("wandb.mode=offline")
    (path,) = wandb_log.runs(result["folder"])
    run = wandb_log.read(path)
    assert (run["exit_code"], run["config"]["unlearn"]["lr"]) == (0, 1e-3)
    curves = read_jsonl(result["folder"] / "curves/unlearn.jsonl")[1:]
    for term in ("loss_forget", "loss_retain"):
        logged = [point[f"unlearn/{term}"] for point in run["history"] if f"unlearn/{term}" in point]
        assert logged == [point[term] for point in curves]
    assert {name: run["history"][-1][name] for name in result["metrics"]} == result["metrics"]

    question = read_jsonl(result["folder"] / "examples/target/forget.jsonl")[0]["question"].encode()
    assert b'"columns": ["metric", "target", "unlearned"]' in everything_for_wandb(runner, result)
    assert question not in everything_for_wandb(runner, result)
    assert question in everything_for_wandb(runner, runner.run("wandb.mode=offline", "wandb.examples=true"))


@pytest.mark.slow
def test_each_job_of_a_sweep_is_a_run_and_a_crash_is_marked(runner, tmp_path):
    settings = runner.overrides("wandb.mode=offline", "unlearn.lr=1e-30,1e-3", f"hydra.sweep.dir={tmp_path / 'sweep'}")
    with patch.object(sys, "argv", ["run.py", "-m", *settings]), pytest.raises(SystemExit, match="changed no weight"):
        cli.main()
    (failed,), (good,) = (wandb_log.runs(tmp_path / "sweep" / job) for job in "01")
    assert failed.name != good.name
    assert [wandb_log.read(path)["exit_code"] for path in (failed, good)] == [1, 0]


@pytest.mark.parametrize("key", [None, "0" * 40], ids=["no login", "no server"])
@pytest.mark.slow
def test_online_mode_falls_back_to_offline(tmp_path, key):
    script = (
        "import pathlib, sys; from runner.results import tracking; tracking.CONNECT_SECONDS = 2\n"
        "spec = tracking.WandbSpec('online', 'project', None, None, (), False)\n"
        "with tracking.track(spec, 'name', 'id', {}, pathlib.Path(sys.argv[1])): pass"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("WANDB", "NETRC"))}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment |= {"HOME": str(tmp_path), "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        environment |= {"WANDB_ERROR_REPORTING": "false"} | ({"WANDB_API_KEY": key} if key else {})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        output = finish(
            subprocess.Popen([sys.executable, "-c", script, tmp_path], env=environment, cwd=ROOT, text=True, **pipes)
        )
    assert len(wandb_log.runs(tmp_path)) == 1
    assert ("could not connect" in output) == bool(key)
