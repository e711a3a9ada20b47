"""The run as a whole: `runner.run`, what it builds when, and what it refuses."""

import sys
from dataclasses import dataclass

import pytest
from transformers import AutoModelForCausalLM

from runner import run
from runner.core.files import read_jsonl
from runner.errors import RunError
from tests.runs import cached, parse, read_result

CELL = """
from dataclasses import dataclass
from runner.losses.term import Term

@dataclass(frozen=True, kw_only=True)
class CellLoss(Term):
    def loss(self, outputs):
        return {sign} outputs.token_nll
"""


@dataclass(frozen=True)
class Words:
    generates = True

    def __call__(self, seen):
        return None if seen.generation is None else len(seen.generation.split())


def test_python_gets_what_the_command_writes(runner):
    outcome, command = run(*runner.overrides("method=gd")), runner.run("method=gd")
    written = read_result(outcome.folder)
    assert outcome.metrics == written["metrics"] == command["metrics"]
    assert outcome.models == {
        role: written["stages"][stage]["path"] for role, stage in [("target", "finetune"), ("unlearned", "unlearn")]
    }
    assert (written["choices"], written["config"]["name"]) == (command["choices"], "gd")
    assert all(cached(command).values())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("unlern.lr=1", "unknown key 'unlern.lr'"),
        ("model=llama9", "unknown model 'llama9'"),
        ("unlearn.lr=0", "greater than 0"),
        ("-m", "not flags"),
        ("+method.rule=3", "must be an UpdateRule"),
    ],
)
def test_python_gets_exceptions(runner, setting, message):
    with pytest.raises(RunError, match=message):
        run(*runner.overrides(setting))


def test_a_loss_from_an_edited_cell_is_trained_again(runner, monkeypatch):
    def first_loss(sign):
        monkeypatch.setattr(sys.modules["__main__"], "CellLoss", None, raising=False)
        namespace = {"__name__": "__main__"}
        exec(CELL.format(sign=sign), namespace)
        sys.modules["__main__"].CellLoss = namespace["CellLoss"]
        settings = ("finetune.epochs=0", "until=unlearn", "method=ga", "method.forget._target_=__main__.CellLoss")
        folder = run(*runner.overrides(*settings)).folder
        return read_jsonl(folder / "curves/unlearn.jsonl")[1]["loss"], cached(read_result(folder))["unlearn"]

    loss, _ = first_loss("-")
    assert (first_loss("+"), first_loss("-")) == ((-loss, False), (loss, True))


def test_a_new_metric_on_a_finished_run_loads_no_model(runner, monkeypatch):
    first = runner.run()
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    monkeypatch.setattr("runner.jobs.checks.check", None)
    second = runner.run("+evaluate.metrics.words={_target_:tests.test_pipeline.Words}")
    rows = read_jsonl(second["folder"] / "examples/unlearned/forget.jsonl")
    assert [row["words"] for row in rows] == [len(row["generation"].split()) for row in rows]
    assert first["metrics"].items() < second["metrics"].items()
    assert all(cached(second).values())


def test_a_dry_run_stops_where_it_would_have_to_read_and_writes_nothing(runner, capsys, tmp_path):
    runner.run("defence=drop", "dry_run=true")
    shown = " ".join(capsys.readouterr().out.split())
    assert "filter to run The later stages depend on what filter gives" in shown
    assert not (tmp_path / "out/cache").exists()
    runner.run("defence=drop", "until=unlearn")
    runner.run("defence=drop", "dry_run=true")
    assert "filter cached unlearn cached 2 steps evaluate_target to run" in " ".join(capsys.readouterr().out.split())


def test_two_stages_cannot_share_a_name(runner):
    second = "+attack.again={_target_:runner.attacks.prompting.Sample,samples:2,temperature:2,leak_at:1,seed:0}"
    with pytest.raises(RunError, match="two stages are called 'sample_target'"):
        run(*runner.overrides("attack=sample", second))
    assert not runner.published()


def test_a_term_that_starts_at_weight_zero_takes_part_only_if_it_can_rise():
    assert set(parse("method=pdu", "method.retain.weight=0").terms) == {"forget", "retain"}
    assert set(parse("method=gd", "method.retain.weight=0").terms) == {"forget"}


def test_a_warm_up_ends_within_max_steps(runner):
    job = runner.stages("unlearn.batch_size=1", "unlearn.max_steps=4")["unlearn"].job
    assert max(map(job.learning_rate, range(1, 5))) == job.recipe.lr
