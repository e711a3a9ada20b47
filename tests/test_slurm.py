"""On a real SLURM: `make test-slurm`."""

import subprocess

import pytest

from tests import wandb_log
from tests.runs import cached, disagreement, finish, read_result, wait_for

pytestmark = pytest.mark.slurm

ON_CPUS = ("hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null", "hydra.launcher.cpus_per_task=2")


def test_a_multirun_fine_tunes_once(runner, tmp_path):
    settings = ("method=gd,npo", "engine=zero3", "engine.ranks=2", f"hydra.sweep.dir={tmp_path / 'sweep'}")
    finish(runner.start(*settings, *ON_CPUS, flags=["-m"]))
    results = [read_result(tmp_path / "sweep" / job) for job in "01"]
    assert [result["config"]["name"] for result in results] == ["gd", "npo"]
    assert sorted(cached(result)["finetune"] for result in results) == [False, True]
    assert not any(cached(result)["unlearn"] for result in results)
    assert len(list(tmp_path.glob("sweep/.submitit/*/*_log.out"))) == 2


@pytest.mark.parametrize(
    ("interruption", "engine"),
    [("scancel --signal=USR2", "single"), ("scontrol requeue", "zero2")],
    ids=["the time limit's warning", "pre-emption"],
)
def test_an_interrupted_job_resumes(runner, tmp_path, interruption, engine):
    settings = ("finetune.epochs=0", "until=unlearn", "unlearn.epochs=150")
    entry = runner.stages(*settings)["unlearn"].entry
    extra = ("engine.checkpoint_minutes=0", "wandb.mode=offline", f"hydra.sweep.dir={tmp_path / 'sweep'}")
    sweep = runner.start(*settings, *extra, f"engine={engine}", *ON_CPUS, flags=["-m"])
    wait_for((entry.partial / "resume/latest.json").exists, sweep)

    def queue(field):
        return subprocess.check_output(["squeue", "--noheader", "--format", field], text=True).strip()

    job = queue("%i")
    subprocess.check_call([*interruption.split(), job])
    wait_for(lambda: queue("%T") == "PENDING", sweep)
    subprocess.check_call(["scontrol", "update", f"JobId={job}", "StartTime=now"])
    finish(sweep)

    assert "Resuming after step" in "".join(log.read_text() for log in tmp_path.glob("sweep/.submitit/*/*_log.err"))
    first, second = wandb_log.runs(tmp_path / "sweep/0")
    assert first.name == second.name
    whole = runner.run(*settings, root="uninterrupted")
    assert cached(whole) == {"unlearn": False}
    assert disagreement(runner.model_folder, whole["stages"]["unlearn"]["path"], entry.path) < (
        1e-6 if engine == "single" else 0.05
    )
