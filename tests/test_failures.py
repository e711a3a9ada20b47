"""Jobs that run out of something, crash, or are stopped."""

import os
import resource
import signal
import subprocess
import sys
import time
import weakref
from dataclasses import dataclass

import pytest
import torch

from runner.errors import RunError
from runner.ranks import processes
from runner.ranks.launch import run_job
from tests.runs import ROOT, assert_ended, cached, finish, free_port, parse, ranks_of, wait_for

ONLY_UNLEARN = ("finetune.epochs=0", "until=unlearn")


@dataclass(frozen=True)
class Fails:
    how: str
    needs_ranks = True

    def run(self, folder, group, engine):
        if group.rank < group.size - 1:
            time.sleep(600)
        elif self.how == "memory":
            torch.empty(2**50)
        elif self.how == "bug":
            raise KeyError("oops")
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("engine", "how", "message"),
    [
        ("engine=single", "memory", r"^out of memory .*engine\.micro_batch"),
        ("engine=zero2 engine.ranks=2", "memory", r"^rank 1: out of memory .*engine\.micro_batch"),
        ("engine=zero2 engine.ranks=2", "bug", "^rank 1: KeyError: 'oops'"),
        ("engine=zero2 engine.ranks=2", "killed", r"^rank 1 was killed.*engine\.micro_batch"),
    ],
)
@pytest.mark.slow
def test_a_failing_rank_ends_the_job_with_its_error(tmp_path, engine, how, message):
    with pytest.raises(RunError, match=message):
        run_job(Fails(how), tmp_path, parse(*engine.split()).engine)
    assert not ranks_of(os.getpid())


def test_a_failed_jobs_error_does_not_keep_its_model(tmp_path):
    models = []

    class Crashes:
        needs_ranks = False

        def run(self, folder, group, engine):
            model = torch.nn.Linear(2, 2)
            models.append(weakref.ref(model))
            raise MemoryError

    with pytest.raises(RunError) as kept:
        run_job(Crashes(), tmp_path, parse().engine)
    assert kept.value.__cause__.__traceback__
    assert models[0]() is None


@pytest.mark.slow
def test_a_notebooks_class_reaches_the_ranks_or_is_refused(tmp_path):
    cell = {"__name__": "__main__", "TEXT": "from the cell"}
    source = (
        "class Writes:\n needs_ranks = True\n def run(self, folder, group, engine): (folder / 'out').write_text(TEXT)"
    )
    exec(f"import dataclasses\n@dataclasses.dataclass(frozen=True)\n{source}", cell)
    engine = parse("engine=zero1").engine
    assert run_job(cell["Writes"](), tmp_path, engine).startswith("1 x ")
    assert (tmp_path / "out").read_text() == "from the cell"
    cell["TEXT"] = (letter for letter in "not to be pickled")
    with pytest.raises(RunError, match="move its plug-in to a file"):
        run_job(cell["Writes"](), tmp_path, engine)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
@pytest.mark.slow
def test_a_signal_to_the_whole_group_leaves_no_orphan(runner, number, status):
    settings = (*ONLY_UNLEARN, "unlearn.epochs=9999")
    entry = runner.stages(*settings)["unlearn"].entry
    job = runner.start(
        *settings, "engine=zero1", process_group=0, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    )
    wait_for((entry.partial / "curves.jsonl").exists, job)
    (rank,) = ranks_of(job.pid)
    os.killpg(job.pid, number)
    assert "Traceback" not in finish(job, status)
    assert_ended([rank])
    assert not runner.published()


@pytest.mark.parametrize("minutes", [0, 15], ids=["in a snapshot", "in the final model"])
@pytest.mark.slow
def test_a_full_disk_is_named_and_spoils_nothing(runner, minutes):
    settings = (*ONLY_UNLEARN, f"engine.checkpoint_minutes={minutes}")
    job = runner.start(*settings, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert "because the disk is full" in finish(job, 1).splitlines()[-1]
    assert not runner.published()
    assert cached(runner.run(*settings)) == {"unlearn": False}


def test_under_another_launcher_it_says_what_to_type():
    command = [sys.executable, ROOT / "run.py", "--local_rank=0", "+experiment=quickstart"]
    done = subprocess.run(command, env=os.environ | {"LOCAL_RANK": "0"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "engine.ranks=N" in done.stderr


@pytest.mark.slow
def test_a_sweep_on_two_nodes_goes_on_after_a_job_diverges(runner, tmp_path):
    cluster = ("engine=zero2", "engine.nodes=2", "engine.address=127.0.0.1", f"engine.port={free_port()}")
    sweep = (*ONLY_UNLEARN, "method=ga", "method.forget.weight=1e38,1", f"hydra.sweep.dir={tmp_path / 'sweep'}")
    nodes = [runner.start(*sweep, *cluster, f"engine.node={node}", flags=["-m"]) for node in (0, 1)]
    try:
        outputs = [finish(node, 1) for node in nodes]
    finally:
        nodes[1].kill()
    for output in outputs:
        assert "diverged: non-finite grad_norm at step 1" in output
        assert "error in job 1" not in output
        assert "Traceback" not in output
    assert [path.parent.name for path in tmp_path.glob("sweep/*/result.json")] == ["1"]
    assert len(runner.published()) == 1


def test_the_first_node_notices_a_silent_one(monkeypatch):
    monkeypatch.setattr(processes, "SILENCE_SECONDS", 0.05)
    store = torch.distributed.HashStore()
    first, second = (
        processes.Pulses(store, parse("engine=zero2", "engine.nodes=3", f"engine.node={node}").engine)
        for node in (0, 1)
    )
    time.sleep(0.1)
    assert second.silent_nodes() == []
    assert first.silent_nodes() == [2]
