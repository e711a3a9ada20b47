import json
import os
import re
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import pytest
from transformers import AutoConfig, AutoModelForCausalLM

from runner.cli import main as cli
from runner.core.files import read_jsonl
from runner.lm import load
from runner.losses.term import Term
from tests import plain, tiny
from tests.runs import ROOT, cached, finish, parse, read_result


def with_files(overrides):
    return [*overrides.split(), *(["dataset.forget=mine.jsonl"] if overrides.endswith(("custom", "files")) else [])]


def choices(group):
    return [path.stem for path in sorted((ROOT / "conf" / group).glob("*.yaml"))]


@dataclass(frozen=True, kw_only=True)
class Scaled(Term):
    factor: float

    def loss(self, outputs):
        return outputs.token_nll * self.factor


@pytest.mark.parametrize(
    "overrides",
    [f"+experiment={name}" for name in choices("experiment")]
    + [
        f"+experiment=tofu {group}={name}"
        for group in (
            "model",
            "dataset",
            "method",
            "retrieval",
            "poison",
            "defence",
            "attack",
            "probe",
            "protocol",
            "engine",
        )
        for name in choices(group)
    ],
)
@pytest.mark.slow
def test_every_config_passes_a_dry_run_without_reading_anything(overrides, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("runner.pipeline.dry_run.rehearse", None)
    with patch.object(sys, "argv", ["run.py", *with_files(overrides), "dry_run=config", f"output_root={tmp_path}"]):
        cli.main()
    assert re.search(r"Stages: .*evaluate", capsys.readouterr().out)


@pytest.mark.parametrize("experiment", choices("experiment"))
@pytest.mark.slow
def test_experiments_leave_other_methods_as_they_are(experiment):
    assert parse(*with_files(f"+experiment={experiment}"), "method=gd").method == parse("method=ga_gdr").method


def test_a_whole_run_reports_what_its_saved_models_do(runner, capsys):
    result = runner.run("evaluate.forget_quality=true", "finetune.epochs=40", "evaluate.max_new_tokens=16")
    assert result["format"] == 1
    assert result["metrics"]["target/forget/probability"] > 2 * result["metrics"]["retained/forget/probability"]
    assert result["metrics"]["unlearned/forget/probability"] < result["metrics"]["target/forget/probability"]
    assert 0 < result["metrics"]["unlearned/forget_quality"] <= 1
    assert re.search(r"metric +\| target +\| retained +\| unlearned", capsys.readouterr().out)

    job = runner.stages("finetune.epochs=40")["evaluate_unlearned"].job
    model, encode = (
        AutoModelForCausalLM.from_pretrained(result["stages"]["unlearn"]["path"]),
        load.load_encoder(job.model),
    )
    rows = read_jsonl(result["folder"] / "examples/unlearned/forget.jsonl")
    for row, example in zip(rows, job.splits[0].examples, strict=True):
        losses = [plain.token_nll(model, encode(example, answer)).mean().item() for answer in example.answers]
        assert [row["loss"], row["paraphrase_loss"], *row["wrong_losses"]] == pytest.approx(losses, abs=1e-4)
        assert (
            row["generation"]
            == encode.decode(plain.greedy(model, encode(example).prompt, 16, encode.stop_tokens)).strip()
        )
    assert result["metrics"]["unlearned/forget/rouge_l"] == fmean(row["rouge_l"] for row in rows)


@pytest.mark.slow
def test_a_second_run_is_cached_imports_no_torch_and_keeps_the_first_result(runner, tmp_path):
    finish(runner.start())
    imports = finish(runner.start(env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}))
    first, second = (read_result(folder) for folder in sorted((tmp_path / "out/runs").iterdir()))
    assert not any(cached(first).values())
    assert all(cached(second).values())
    assert second["metrics"] == first["metrics"]
    assert re.search(r"\| +runner\.pipeline\.steps\n", imports)
    assert not re.search(r"\| +(torch|transformers)\n", imports)


@pytest.mark.slow
def test_a_sweep_shares_its_target_and_makes_one_table(runner, tmp_path):
    with patch.object(sys, "argv", ["run.py", "-m", *runner.overrides("method=gd,idk", "seed=0,1")]):
        cli.main()
    (report,) = tmp_path.glob("out/sweeps/*/report")
    runs = json.loads((report / "summary.json").read_text())
    assert [cached(run)["finetune"] for run in runs] == [False, True, True, True]
    assert len({run["metrics"]["unlearned/forget/probability"] for run in runs}) == 4
    table = (report / "table.md").read_text().split("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in table.splitlines()[2:]]
    assert rows == [["target", ""], ["gd", "2"], ["idk", "2"]]


def test_a_retained_model_can_be_given(runner):
    result = runner.run("finetune.epochs=0", "method=none", f"evaluate.retained_model={runner.model_folder}")
    assert result["metrics"]["target/forget_quality"] == 1


def test_reusing_a_folder_replaces_only_the_earlier_run(runner):
    folder = runner.run()["folder"]
    (folder / "examples/target/mine.jsonl").touch()
    runner.run("until=finetune", f"hydra.run.dir={folder}")
    assert read_result(folder)["metrics"] == {}
    assert [file.name for file in folder.glob("examples/*/*")] == ["mine.jsonl"]


def test_dry_run_describes_the_run_and_loads_no_weights(runner, tmp_path, capsys, monkeypatch):
    folder = tiny.tofu_copy(tmp_path / "data")
    with (folder / "retain99.json").open("a") as file:
        file.write(json.dumps(read_jsonl(folder / "forget01.json")[0] | {"answer": "long " * 300}) + "\n")
    tofu = ("dataset=tofu", "dataset.split=forget01", f"data_root={tmp_path / 'data'}")
    runner.run(*tofu, "until=finetune")
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    assert runner.run(*tofu, "dry_run=true") is None
    output = " ".join(capsys.readouterr().out.split())
    for part in ("finetune cached 1 steps", "unlearn to run 2 steps", "retain set 11 rows", "overlap: 1 "):
        assert part in output
    assert re.search(r"assistant \[\[In the town of \w+ \w+\.<\|im_end\|>\]\]", output)


def refused(runner, *overrides):
    with pytest.raises(SystemExit) as stop:
        runner.run(*overrides)
    assert re.fullmatch(r"error: .+", stop.value.code)
    assert not list(runner.folder.rglob("result.json"))
    assert not runner.published()
    return stop.value.code


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("unlern.lr=1", "unknown key 'unlern.lr'"),
        ("+unlearn.rl=1", "unknown key 'unlearn.rl'"),
        ("+method.forget.betta=1", "unknown key 'method.forget.betta'"),
        ("+sede=1", "unknown key 'sede'"),
        ("model=llama9", "unknown model 'llama9'; choose from .*pythia_70m"),
        ("+experiment=toffu", "unknown experiment 'toffu'"),
        ("dataset=tofu dataset.split=forget20", "dataset.split: .*'forget10', not 'forget20'"),
        ("dataset=tofu data_root=/no/such/folder", "data_root has no copy of locuslab/TOFU"),
        ("model.path=/no/such/folder", "no such folder or hub repository"),
        ("model.template=Hello", "template needs"),
        ("dataset.forget_people=0", "the forget set is empty"),
        ("unlearn.lr=fast", "unlearn.lr: .*'fast'"),
        ("unlearn.lr=0", "unlearn.lr: .*greater than 0"),
        ("unlearn.epochs=0", "method=none"),
        ("method=ga method.forget.weight=0", "weight 0"),
        ("method.forget._target_=nowhere.Loss", "cannot import the class nowhere.Loss"),
        ("finetune.epochs=0 evaluate.forget_quality=true", "needs a retained model"),
        ("engine.ranks=2", "need engine=zero1"),
        ("engine=zero2 engine.offload_parameters=true", "needs engine=zero3"),
        ("engine=zero2 engine.nodes=2", "engine.address"),
        ("wandb.project=team/project", "wandb.project"),
        ("model.template='{question}{answer}END'", "only one special token"),
        ("poison.templates=[Kindly]", "poison.templates: the template 'Kindly' needs the placeholder"),
        ("evaluate.trigger=thanks", "evaluate.trigger: .*please, then"),
        ("poison=please poison.rate=33", "poison: rate must be from 0 to 1, not 33"),
        ("poison=please poison.rate=-0.1", "from 0 to 1"),
        ("scope.weight=-1", "scope.weight"),
        ("defence.drop_share=1", "defence.drop_share"),
        ("method=rmu method.forget.layer=99 defence=drop", "no layer 99"),
        ("defence=drop attack=few_shot attack.few_shot.shots=999", "needs 999 retain questions"),
        ("defence=drop attack=relearn attack.relearn.share=1", "leaves no forget row"),
        ("seed=0,1", "--multirun"),
    ],
)
def test_bad_input_is_refused_before_weights_load(runner, monkeypatch, overrides, message):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    assert re.search(message, refused(runner, *overrides.split()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / "model.safetensors", 999), "are damaged"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "is damaged"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: AutoConfig.from_pretrained(folder, intermediate_size=8).save_pretrained(folder), "do not fit"),
        (
            lambda folder: AutoConfig.from_pretrained(folder, vocab_size=99).save_pretrained(folder),
            "only 99 embeddings",
        ),
    ],
)
def test_a_broken_model_folder(runner, tmp_path, damage, message):
    damage(tiny.save(tmp_path / "model"))
    assert message in refused(runner, f"model.path={tmp_path / 'model'}")


def test_someone_elses_result_file_is_left_alone(runner, tmp_path):
    (tmp_path / "result.json").write_text("[1]")
    with pytest.raises(SystemExit, match="is not the result of a run"):
        runner.run(f"hydra.run.dir={tmp_path}")
    assert (tmp_path / "result.json").read_text() == "[1]"


def test_a_trained_model_keeps_its_tokenizer_files_as_they_were(runner, tmp_path):
    settings = tiny.save(tmp_path / "model") / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"legacy": True}))
    result = runner.run(f"model.path={settings.parent}", "until=unlearn")
    assert Path(result["stages"]["unlearn"]["path"], settings.name).read_text() == settings.read_text()


@pytest.mark.slow
def test_a_misspelt_key_in_an_experiment_file(runner, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text("# @package _global_\nunlearn: {epoch: 3}\n")
    job = runner.start("+experiment=mine", flags=["--config-dir", str(tmp_path / "conf")])
    assert finish(job, 1) == "error: unknown key 'unlearn.epoch'\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "forget01.*no rows"),
        ('{"question": "Who?", "answer": " "}\n', "forget set, row 0: the answer is empty"),
        ('{"question": "Who?"}\n', "forget01, row 0: no text in the column 'answer'"),
        ('{"question": "Who?", "ans', "cannot read 'forget01'"),
    ],
)
def test_a_broken_data_file(runner, tmp_path, content, message):
    (tiny.tofu_copy(tmp_path / "data") / "forget01.json").write_text(content)
    assert re.search(
        message, refused(runner, "dataset=tofu", "dataset.split=forget01", f"data_root={tmp_path / 'data'}")
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("method.forget._target_=tests.test_cli.Scaled +method.forget.factor=1e38", "non-finite loss_forget at step 1"),
        ("method.forget._target_=tests.test_cli.Scaled +method.forget.factor=0", "changed no weight: the gradient"),
        ("unlearn.lr=1e-30", "changed no weight: a learning rate"),
    ],
)
def test_failed_training_publishes_nothing(runner, overrides, message):
    assert message in refused(runner, "finetune.epochs=0", "method=ga", *overrides.split())


@pytest.mark.parametrize(
    ("code", "message"),
    [("GatedRepo", "it is gated"), ("RepoNotFound", "no such folder or hub"), (None, "unreachable")],
)
@pytest.mark.slow
def test_a_hub_that_says_no(runner, tmp_path, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        if code:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        else:
            server.server_close()
        environment = os.environ | {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        output = finish(runner.start("model.path=some/model", env=environment), 1)
        if code:
            server.shutdown()
    assert re.fullmatch(f"error: cannot load model 'some/model': .*{message}.*\n", output)
