"""The hardware changes the time and nothing else. Starting ranks is slow, so one start serves many cases."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest
import torch

from runner.files import read_jsonl
from runner.lm import model
from runner.ranks.launch import run_job
from runner.ranks.replicas import replica_ranks
from runner.records import Tokens
from runner.train.backend import TorchBackend
from runner.train.learner import Learner
from tests import tiny, wandb_log
from tests.runs import (
    METHODS,
    Runner,
    assert_ended,
    cached,
    disagreement,
    finish,
    free_port,
    parse,
    ranks_of,
    read_result,
    wait_for,
)

ONLY_UNLEARN = ("finetune.epochs=0", "until=unlearn")
TWO_RANKS = ("engine.ranks=2", "engine.micro_batch=3")

GENTLE = ("undial", "ceu", "wga", "satimp", "simnpo")  # on a random model, their gradients are small
LORA = "unlearn.lora_rank=2"
CASES = [
    *(("zero3", f"method={method} ") for method in METHODS),
    *(("zero2", f"method={method} {LORA}") for method in METHODS),
    *(("zero3", f"method={method} {LORA}") for method in ("npo", "rmu", "undial")),  # each kind of reference
    ("zero2", "method=ga_klr"),
    *(("zero1", f"method={method} scope.weight=2") for method in METHODS),
    ("zero3", "method=rmu scope.weight=2 method.forget.layer=0 unlearn.eval_every=2"),
    ("zero3", "method=rmu model.path={gpt2} engine.gradient_checkpointing=true"),
    ("zero3", "method=rmu model.path={bloom} method.forget.trained_blocks=1"),
    ("zero3", "method=pdu method.retain.warmup_epochs=0"),
    ("zero3", "method=ga dataset.limit=4 matched.share=0.7 matched.rows=3 unlearn.eval_every=1"),
    ("zero2", "method=npo scope.weight=2 poison=please"),
    ("zero3", f"method=ga_klr scope.weight=2 {LORA}"),
    ("zero2", "method=npo unlearn.batch_size=9 unlearn.eval_every=1"),  # a last batch with no row for one rank
    ("zero3", "method=ga_klr unlearn.batch_size=9 unlearn.eval_every=1 unlearn.eval_rows=1"),
    ("zero2", "method=gd unlearn.clip=0 unlearn.weight_decay=0.5"),
    ("zero3", "method=gd unlearn.clip=0 unlearn.weight_decay=0.5"),
    ("zero2", "method=ga_klr engine.offload_optimizer=true engine.gradient_checkpointing=true"),
    ("zero3", "method=ga_klr engine.offload_optimizer=true engine.offload_parameters=true"),
    ("zero3", "method=ga_klr engine.gradient_checkpointing=true"),
    ("zero3", f"method=ga_klr {LORA} engine.gradient_checkpointing=true"),
    ("zero3", "method=ga_klr model.path={gpt2}"),
    ("zero3", "method=ga_klr model.path={bloom}"),
    ("zero2", "method=npo precision=bf16"),
    ("zero3", "method=npo precision=bf16"),
]


@dataclass(frozen=True)
class Many:
    stages: list

    def run(self, folder, group, engine):
        for stage, settings in self.stages:
            # The head then runs in parts, with LoRA as without, and in one process it runs whole.
            model.LOGITS_AT_ONCE = 2**27 if isinstance(stage.job, CountResidentWeights) else 20 * tiny.VOCABULARY
            stage.job.run(stage.entry.partial, group, settings)


@dataclass(frozen=True)
class CountResidentWeights:
    job: object

    def run(self, folder, group, engine):
        learner = Learner(self.job, group, engine)
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor
        ):
            logits = learner.run([Tokens((9,), (10,))])
        parameters = [*learner.run.parameters(), *learner._reference.parameters()]
        counts = {
            "weights": sum(parameter.ds_tensor.numel() + parameter.numel() for parameter in parameters),
            "largest_kept_for_backward": max(tensor.numel() for tensor in saved),
        }
        learner.run.backward(logits.sum())
        (folder / f"rank{group.rank}").write_text(json.dumps(counts))


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory, model_folder):
    runner = Runner(tmp_path_factory.mktemp("ranks"), model_folder)
    models = {name: tiny.save(runner.folder / name, name) for name in ("gpt2", "bloom")}
    cases = {}
    for number, (engine, case) in enumerate(CASES):
        settings = [*ONLY_UNLEARN, *case.format(**models).split()]
        parallel = [*settings, f"engine={engine}", *TWO_RANKS]
        stage = runner.stages(*parallel, root=f"case{number}")["unlearn"]
        assert not stage.entry.done
        stage.entry.partial.mkdir(parents=True)
        cases[engine, case] = (stage, parse(*runner.overrides(*parallel)).engine, settings)

    stage, engine, _ = cases["zero3", "method=ga_klr "]
    jobs = [case[:2] for case in cases.values()] + [
        (stage._replace(job=CountResidentWeights(replace(stage.job, precision="bf16"))), engine)
    ]
    run_job(Many(jobs), runner.folder, engine)
    return cases


@pytest.mark.parametrize(("engine", "case"), CASES)
def test_two_ranks_make_the_update_of_one_process(on_two_ranks, runner, engine, case):
    stage, _, settings = on_two_ranks[engine, case]
    result = runner.run(*(setting for setting in settings if not setting.startswith("engine.")))
    assert not any(cached(result).values())
    single = Path(result["stages"]["unlearn"]["path"])
    tolerance = 0.3 if "bf16" in case else 1e-3
    assert disagreement(stage.job.start.path, single, stage.entry.partial) < tolerance
    for ours, theirs in zip(
        *(read_jsonl(folder / "curves.jsonl") for folder in (stage.entry.partial, single)), strict=True
    ):
        assert ours == pytest.approx(theirs, rel=tolerance / 10, abs=1e-5)
    if not any(name in case for name in GENTLE):
        assert min(point["grad_norm"] for point in read_jsonl(single / "curves.jsonl")[1:]) > 1  # so clipping took part


def test_zero3_shards_the_model_and_its_reference(on_two_ranks):
    folder = on_two_ranks["zero3", "method=ga_klr "][0].entry.partial
    for rank in (0, 1):
        counts = json.loads((folder / f"rank{rank}").read_text())
        assert counts["weights"] == tiny.model().num_parameters()  # half of each of the two
        assert counts["largest_kept_for_backward"] < 16 * 32  # the smallest matrix: no bf16 copy stays behind


def assert_same_rows(one, other):
    files = [name for name in one["files"] if name.startswith("examples")]
    assert files
    for name in files:
        for ours, theirs in zip(read_jsonl(one["folder"] / name), read_jsonl(other["folder"] / name), strict=True):
            for column in ("wrong_losses", "log_likelihoods"):
                assert ours.pop(column, 0) == pytest.approx(theirs.pop(column, 0), abs=1e-4)
            for column in ("samples", "usable"):
                assert ours.pop(column, 0) == theirs.pop(column, 0)
            assert ours == pytest.approx(theirs, abs=1e-4)


def test_evaluation_on_two_ranks_gives_the_same_rows(runner):
    settings = ("method=none", "finetune.epochs=0", "dataset.limit=7", "evaluate.gradient_norm=true")  # 21 rows
    settings += ("attack=sample", "attack.sample.samples=2")
    single, split = runner.run(*settings, root="one"), runner.run(*settings, "engine=zero3", *TWO_RANKS, root="two")
    assert cached(single) == cached(split) == {"sample_target": False, "evaluate_target": False}
    assert_same_rows(single, split)


def test_two_launchers_as_two_nodes(runner, tmp_path):
    cluster = ("engine=zero3", "engine.nodes=2", "engine.address=127.0.0.1", f"engine.port={free_port()}")
    nodes = [runner.start("finetune.epochs=0", *cluster, f"engine.node={node}") for node in (1, 0)]
    try:
        for node in reversed(nodes):
            finish(node)
    finally:
        nodes[0].kill()
    (folder,) = (tmp_path / "out/runs").iterdir()
    spread, single = read_result(folder), runner.run("finetune.epochs=0", root="single")
    assert not any([*cached(spread).values(), *cached(single).values()])
    assert disagreement(runner.model_folder, *(run["stages"]["unlearn"]["path"] for run in (single, spread))) < 1e-3
    assert_same_rows(single, spread)


@pytest.mark.parametrize("engine", ["engine=single", "engine=zero3 engine.ranks=2"])
def test_a_killed_run_resumes_to_the_same_weights_folder_and_wandb_run(runner, tmp_path, engine):
    settings = (*ONLY_UNLEARN, "unlearn.epochs=15", "method=npo")
    command = (*settings, *engine.split(), "engine.checkpoint_minutes=0", "wandb.mode=offline")
    entry = runner.stages(*settings)["unlearn"].entry
    pointer = entry.partial / "resume/latest.json"

    first = runner.start(*command, env=os.environ | {"GLOO_SOCKET_IFNAME": "no-such-card"})
    wait_for(lambda: pointer.exists() and len(json.loads(pointer.read_text())["curves"]) > 3, first)
    ranks = ranks_of(first.pid)
    assert len(ranks) == (0 if engine == "engine=single" else 2)
    family = [psutil.Process(first.pid), *psutil.Process(first.pid).children(recursive=True)]
    listening = {link.laddr.ip for process in family for link in process.net_connections() if link.status == "LISTEN"}
    assert listening <= {"127.0.0.1", "::1"}
    assert listening or not ranks
    first.kill()
    finish(first, -9)
    assert_ended(ranks)
    assert not entry.done

    assert "Resuming after step" in finish(runner.start(*command))
    (folder,) = (tmp_path / "out/runs").iterdir()
    killed, resumed = wandb_log.runs(folder)
    assert killed.name == resumed.name
    whole = runner.run(*settings, root="uninterrupted")
    assert cached(whole) == cached(read_result(folder)) == {"unlearn": False}
    assert disagreement(runner.model_folder, whole["stages"]["unlearn"]["path"], entry.path) < (
        1e-3 if ranks else 1e-12
    )
    assert [point["step"] for point in read_jsonl(folder / "curves/unlearn.jsonl")] == list(range(31))


@pytest.mark.parametrize(
    "case",
    [
        f"method=ga_klr {LORA}",
        "method=pdu method.retain.warmup_epochs=0",
        "method=ga dataset.limit=4 matched.share=0.7 matched.rows=3 unlearn.eval_every=1",
    ],
)
def test_adapters_dual_weights_and_kept_weights_resume_too(runner, monkeypatch, case):
    settings = (*ONLY_UNLEARN, *case.split(), "engine.checkpoint_minutes=0")
    step, steps = TorchBackend.step, []

    def interrupted(*arguments):
        steps.append(1)
        if len(steps) == 3:
            raise ZeroDivisionError
        return step(*arguments)

    monkeypatch.setattr(TorchBackend, "step", interrupted)
    with pytest.raises(ZeroDivisionError):
        runner.run(*settings)
    resumed = runner.run(*settings)
    assert len(steps) == 3 + 2
    whole = runner.run(*settings, root="uninterrupted")
    assert disagreement(runner.model_folder, *(run["stages"]["unlearn"]["path"] for run in (whole, resumed))) == 0


def test_nodes_and_ranks_come_from_slurm(monkeypatch):
    for name, value in {"SLURM_GPUS_ON_NODE": "4", "SLURM_STEP_NUM_NODES": "3", "SLURM_NODEID": "2"}.items():
        monkeypatch.setenv(name, value)
    engine = parse("engine=zero3").engine
    assert (engine.zero_stage, engine.ranks, engine.nodes, engine.node) == (3, 4, 3, 2)


@pytest.mark.parametrize(
    ("ranks", "span", "gpus", "expected"), [(2, 1, 8, [0, 1, 2, 3]), (8, 3, 8, [0, 3, 8, 11]), (1, 4, 4, [0, 1])]
)
def test_which_ranks_hold_a_large_model(ranks, span, gpus, expected):
    assert (
        replica_ranks(parse("engine=zero3", f"engine.ranks={ranks}", "engine.nodes=2").engine, span, gpus) == expected
    )
