"""The hardware changes the time and nothing else. Starting ranks is slow, so one start serves many cases."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import torch

from runner.core.files import read_jsonl
from runner.errors import RunError
from runner.lm import model
from runner.ranks.group import Group
from runner.ranks.launch import run_job
from runner.ranks.replicas import replica_ranks
from runner.records import Tokens
from runner.train.backend import TorchBackend
from runner.train.learner import Learner
from runner.train.sharpness import SharpnessAware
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
from tests.test_rules import OnlyNearby, Projection
lazy from runner.train.zero import ZeroBackend

pytestmark = pytest.mark.slow

ONLY_UNLEARN = ("finetune.epochs=0", "until=unlearn")
TWO_RANKS = ("engine.ranks=2", "engine.micro_batch=3")

GENTLE = ("undial", "ceu", "wga", "satimp", "simnpo")  # on a random model, their gradients are small
LORA = "unlearn.lora_rank=2"
ZERO = ("zero1", "zero2", "zero3")
OFFLOAD = "engine.offload_optimizer=true"
UNEVEN = "ONE_LONG_ROW engine.pack_tokens=200 unlearn.epochs=3"  # the batch with that row takes more passes
# Two runs in bf16 agree closely only while they round alike: with the same rows in each pass, and for few steps.
BF16 = "precision=bf16 engine.micro_batch=1 unlearn.max_steps=2"
RESUMED = "engine.checkpoint_minutes=0"  # runs twice, and the second run goes on from before the last step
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
    *((engine, f"method=npo {BF16}") for engine in ZERO),
    *((engine, f"method=gd {UNEVEN}") for engine in ZERO),
    *((engine, f"method=gd {UNEVEN} {OFFLOAD}") for engine in ZERO),
    ("zero3", f"method=ga_klr {UNEVEN} {OFFLOAD} engine.offload_parameters=true"),
    *((engine, "method=npo SAM unlearn.eval_every=1") for engine in ZERO),
    *((engine, f"method=npo SAM {UNEVEN} {OFFLOAD}") for engine in ZERO),
    *((engine, "method=gd PROJECTION unlearn.clip=0 unlearn.weight_decay=0.5") for engine in ZERO),
    ("zero3", f"method=ga_klr SAM {OFFLOAD} engine.offload_parameters=true"),
    ("zero3", "method=ga_klr SAM engine.gradient_checkpointing=true unlearn.batch_size=9"),
    ("zero2", f"method=npo SAM {LORA} unlearn.batch_size=9"),
    ("zero3", f"method=ga_klr SAM {LORA}"),
    ("zero2", "method=rmu SAM"),
    ("zero3", "method=rmu SAM scope.weight=2 engine.gradient_checkpointing=true"),
    ("zero3", f"method=rmu SAM {LORA}"),
    *((engine, f"method=npo SAM {RESUMED}") for engine in ("zero2", "zero3")),
    ("zero2", "method=npo ONLY_NEARBY"),
    ("zero3", "method=npo ONLY_NEARBY"),
]


def with_one_long_row(job):
    first, *others = job.data["forget"]
    long = replace(first, answer=" ".join([first.answer] * 9))
    return replace(job, data={**job.data, "forget": (long, *others)})


# What the words in capitals do to a case's job. The radius is large, so that a wrong shift would show.
CHANGES = {
    "SAM": lambda job: replace(job, rule=SharpnessAware(radius=0.3)),
    "PROJECTION": lambda job: replace(job, rule=Projection()),
    "ONLY_NEARBY": lambda job: replace(job, rule=OnlyNearby()),
    "ONE_LONG_ROW": with_one_long_row,
}


@dataclass(frozen=True)
class Case:
    job: object
    folder: Path
    engine: object


@dataclass(frozen=True)
class Many:
    cases: list
    needs_ranks = True

    def run(self, folder, group, engine):
        for case in self.cases:
            # In fp32 the head runs in parts here, while the single process that it is compared with runs it whole.
            in_parts = getattr(case.job, "precision", None) == "fp32"
            model.LOGITS_AT_ONCE = 20 * tiny.VOCABULARY if in_parts else 2**27
            if not case.engine.checkpoint_minutes:
                case.job.run(case.folder, group, case.engine)
                group.wait_for_all()
            with patch.object(ZeroBackend, "_run_batch", autospec=True, side_effect=ZeroBackend._run_batch) as batches:
                case.job.run(case.folder, group, case.engine)
            if group.leader:
                (case.folder / "passes.json").write_text(json.dumps([call.args[2] for call in batches.call_args_list]))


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


@dataclass(frozen=True)
class RecordError:
    job: object

    def run(self, folder, group, engine):
        try:
            self.job.run(folder, group, engine)
        except RunError as error:
            (folder / f"rank{group.rank}").write_text(str(error))


@pytest.fixture(scope="module")
def on_two_ranks(request, tmp_path_factory, model_folder):
    runner = Runner(tmp_path_factory.mktemp("ranks"), model_folder)
    models = {name: tiny.save(runner.folder / name, name) for name in ("gpt2", "bloom")}

    def prepare(engine, case):
        words = case.format(**models).split()
        settings = [*ONLY_UNLEARN, f"engine={engine}", *TWO_RANKS, *(word for word in words if word not in CHANGES)]
        job = runner.stages(*settings)["unlearn"].job
        for word in CHANGES.keys() & words:
            job = CHANGES[word](job)
        return Case(job, tmp_path_factory.mktemp("case"), parse(*runner.overrides(*settings)).engine)

    # Only the cases that pytest has selected, so that `-k` saves time.
    selected = [item.callspec.params for item in request.session.items if hasattr(item, "callspec")]
    cases = {key: prepare(*key) for key in CASES if dict(zip(("engine", "case"), key, strict=True)) in selected}
    sharded = prepare("zero3", "method=ga_klr precision=bf16")
    cases["sharded"] = replace(sharded, job=CountResidentWeights(sharded.job))
    broken = prepare("zero2", "method=npo")
    cases["broken"] = replace(broken, job=RecordError(replace(broken.job, rule=SharpnessAware(radius=1e45))))
    run_job(Many(list(cases.values())), runner.folder, sharded.engine)
    return cases


@pytest.fixture(scope="module")
def in_one_process(tmp_path_factory):
    engine = parse().engine

    def train(job):
        folder = tmp_path_factory.mktemp("single")
        job.run(folder, Group(), replace(engine, micro_batch=1) if job.precision == "bf16" else engine)
        return folder

    return train


@pytest.mark.parametrize(("engine", "case"), CASES, ids=str)
def test_two_ranks_make_the_update_of_one_process(on_two_ranks, in_one_process, engine, case):
    job, ranks = on_two_ranks[engine, case].job, on_two_ranks[engine, case].folder
    single = in_one_process(job)
    assert disagreement(job.start.path, single, ranks) < 1e-3
    for ours, theirs in zip(*(read_jsonl(folder / "curves.jsonl") for folder in (ranks, single)), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-5)
    if not any(name in case for name in GENTLE):
        assert max(point["grad_norm"] for point in read_jsonl(single / "curves.jsonl")[1:]) > 1  # so clipping took part
    passes = json.loads((ranks / "passes.json").read_text())
    if UNEVEN in case:
        assert {1, 4} <= set(passes)
    if RESUMED in case:
        assert len(passes) == 3  # the gradients of one sharpness-aware step
    if BF16 in case:  # the tolerance would notice ranks that computed in fp32
        assert disagreement(job.start.path, in_one_process(replace(job, precision="fp32")), ranks) > 1e-2


def test_a_rules_gradient_that_is_not_finite_stops_every_rank(on_two_ranks):
    for rank in (0, 1):
        assert "diverged: non-finite grad_norm at step 1" in (on_two_ranks["broken"].folder / f"rank{rank}").read_text()


def test_zero3_shards_the_model_and_its_reference(on_two_ranks):
    folder = on_two_ranks["sharded"].folder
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
