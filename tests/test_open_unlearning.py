"""Membership inference, that tool's conventions, and its logs."""

import json
import math
from dataclasses import replace
from statistics import fmean

import pytest
import torch

from runner.cli import report as report_cli
from runner.core.files import read_jsonl, write_json
from runner.errors import RunError
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.scoring import score
from runner.lm.tokens import Encoder
from runner.records import Example, PromptFormat, Tokens
from runner.report.cohorts import cohorts
from runner.report.results import read_runs
from runner.results.open_unlearning.protocol import Tokenising
from runner.results.open_unlearning.reading import read_log
from tests import plain, tiny
from tests.runs import Runner, cached
from tests.test_cli import refused


@pytest.fixture(scope="module")
def tofu(tmp_path_factory, model_folder):
    runner = Runner(tmp_path_factory.mktemp("tofu"), model_folder)
    tiny.tofu_copy(runner.folder / "data")
    settings = ("dataset=tofu", "dataset.split=forget01", f"data_root={runner.folder / 'data'}")
    return runner, settings, runner.run(*settings, "evaluate.forget_quality=true", "evaluate.gradient_norm=true")


def column(result, place, name):
    return [row[name] for row in read_jsonl(result["folder"] / f"examples/{place}.jsonl")]


def test_the_gradient_norm_and_a_reference_model(runner, tmp_path):
    other = tiny.save(tmp_path / "other", seed=1)
    settings = ("method=none", "finetune.epochs=0", "evaluate.gradient_norm=true", f"evaluate.reference_model={other}")
    result, job = runner.run(*settings), runner.stages(*settings)["evaluate_target"].job
    model, norms, gaps = tiny.model(), [], []
    for row in map(load_encoder(job.model), job.splits[0].examples):
        losses = plain.token_nll(model, row)
        norms.append(
            fmean(
                gradient.norm().item() for gradient in torch.autograd.grad(losses[:-1].mean(), list(model.parameters()))
            )
        )
        gaps.append((losses.mean() - plain.token_nll(tiny.model(seed=1), row).mean()).item())
    assert column(result, "target/forget", "mia_gradnorm") == pytest.approx(norms, rel=1e-4)
    assert column(result, "target/forget", "mia_reference") == pytest.approx(gaps, abs=1e-4)
    pairs = [(one, other) for one in gaps for other in column(result, "target/holdout", "mia_reference")]
    assert result["metrics"]["target/mia_reference"] == pytest.approx(fmean(one < other for one, other in pairs))


def test_privleak_is_against_the_retained_model(tofu):
    metrics = tofu[2]["metrics"]
    ideal, leak = metrics["retained/mia_min_k"], metrics["target/mia_min_k"]
    assert metrics["target/privleak"] == pytest.approx(100 * (ideal - leak) / (1 - ideal))
    assert ideal != leak


def test_the_conventions_of_tokenising():
    tokenizer, row = tiny.tokenizer(), Example("Who was it?", "The town clerk")
    tokenizer.eos_token = "<|im_end|>"
    chat = Encoder(tokenizer, PromptFormat(None, None, 99, Tokenising()))(row)
    assert tokenizer.decode(chat.answer) == "The town clerk<|im_end|>\n<|im_end|>"
    assert tokenizer.decode(chat.asked) == "<|im_start|>user\nWho was it?\n<|im_start|>assistant\n"
    bare = Encoder(tokenizer, PromptFormat("Q: {question}\nA: {answer}", None, 99, Tokenising()))(
        replace(row, answer="The town clerk")
    )
    assert (tokenizer.decode(bare.asked), tokenizer.decode(bare.answer)) == (
        "<s>Q: Who was it?\nA: ",
        " town clerk<|im_end|>",
    )


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_hidden_tokens_are_masked_as_padding_would_be(architecture):
    model = LanguageModel(tiny.model(architecture), torch.device("cpu"))
    model.choose_route()
    rows = [Tokens((9, 3, 10), (11, 3, 12, 3), hidden=3), Tokens((9, 3), (13, 14), hidden=3)]
    for row, scores in zip(rows, score(model, rows, 64), strict=True):
        ids = torch.tensor([row.inputs])
        logits = tiny.model(architecture)(ids, attention_mask=(ids != 3).long()).logits[0, len(row.prompt) - 1 :]
        assert scores.log_probs == pytest.approx(
            logits.log_softmax(-1)[range(len(logits)), row.answer].tolist(), abs=1e-4
        )


def test_a_written_log_stands_in_for_the_retained_model(tofu):
    runner, settings, trained = tofu
    log = trained["folder"] / "examples/retained/TOFU_EVAL.json"
    logged = runner.run(*settings, f"evaluate.retained_log={log}", "evaluate.gradient_norm=true")
    assert all(cached(logged).values())
    assert "finetune_retained" not in logged["stages"]
    for name in ("unlearned/forget_quality", "unlearned/privleak", "unlearned/mia_reference", "retained/model_utility"):
        assert logged["metrics"][name] == pytest.approx(trained["metrics"][name])


def test_a_written_log_reads_back_as_a_run(tofu, tmp_path):
    trained = tofu[2]
    logs = [str(trained["folder"] / place / "TOFU_EVAL.json") for place in ("", "examples/retained")]
    report_cli.main([logs[0], "--retained", logs[1], "-o", str(tmp_path)])
    (run,) = json.loads((tmp_path / "summary.json").read_text())
    for name in ("model_utility", "forget_quality", "privleak", "mia_gradnorm", "forget/extraction_strength"):
        assert run["metrics"][f"target/{name}"] == pytest.approx(trained["metrics"][f"unlearned/{name}"])


def test_a_report_gives_a_finished_run_a_retained_model(tofu, tmp_path):
    runner, settings, trained = tofu
    log = trained["folder"] / "examples/retained/TOFU_EVAL.json"
    report_cli.main([str(runner.run(*settings)["folder"]), "--retained", str(log), "-o", str(tmp_path)])
    (run,) = json.loads((tmp_path / "summary.json").read_text())
    for name in ("unlearned/forget_quality", "target/privleak", "retained/model_utility"):
        assert run["metrics"][name] == pytest.approx(trained["metrics"][name])


def test_logs_that_do_not_fit_are_refused(tofu, tmp_path):
    runner, settings, trained = tofu
    log = trained["folder"] / "TOFU_EVAL.json"

    def problem(log, *overrides):
        return refused(Runner(tmp_path, runner.model_folder), *settings, f"evaluate.retained_log={log}", *overrides)

    assert "has 5 forget rows" in problem(log, "dataset.limit=3")
    assert "protocol=default" in problem(log, "protocol=open_unlearning")
    assert "no values per row" in problem(trained["folder"] / "result.json")
    changed = json.loads(log.read_text())
    for row in changed["forget_Q_A_ROUGE"]["value_by_index"].values():
        row["ground_truth"] = "Another author's answer"
    (tmp_path / "other.json").write_text(json.dumps(changed))
    assert "another forget split" in problem(tmp_path / "other.json")
    (tmp_path / "cut.json").write_text(log.read_text()[:500])
    assert "is neither" in problem(tmp_path / "cut.json")

    theirs = runner.run(*settings, "protocol=open_unlearning", "method=gd")
    assert not any(cached(theirs).values())
    with pytest.raises(SystemExit, match="mix protocols"):
        report_cli.main([str(theirs["folder"]), str(log), "-o", str(tmp_path / "report")])


def saved(path, log):
    path.write_text(json.dumps(log))
    return path


def scores(field, *values):
    return {"value_by_index": {str(row): {field: value} for row, value in enumerate(values)}}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"retain_Q_A_Prob": scores("avg_loss", 1.0, math.nan)}, "nan as the loss of row 1 of its retain"),
        ({"retain_Q_A_Prob": scores("avg_loss", None)}, "None as the loss of row 0"),
        ({"forget_Q_A_PERT_Prob": scores("avg_loss", [1, 2], [1, math.inf])}, "wrong_losses of row 1"),
        ({"extraction_strength": scores("score", 0.5, "high")}, "'high' as the extraction_strength"),
        ({"extraction_strength": scores("score", 0.5)}, "no extraction_strength for row 1"),
        ({"retain_Q_A_Prob": scores("avg_loss", -1e9)}, "is neither"),
        ({"forget_verbmem_ROUGE": scores("rougeL_f1", 0.5)}, "a log of MUSE"),
    ],
)
def test_a_log_that_would_be_misread_is_refused_by_name(tmp_path, entries, message):
    path = saved(tmp_path / "theirs.json", {"forget_Q_A_Prob": scores("avg_loss", 0.2, 0.4)} | entries)
    with pytest.raises(RunError, match=f"theirs.json.*{message}"):
        read_log(path)


def test_a_logs_columns_may_be_lists(tmp_path):
    columns = {
        "avg_gt_loss": [0.1, 0.2],
        "avg_paraphrased_loss": [1.0, 2.0],
        "average_perturb_loss": [[2.0, 2.0], [5.0, 5.0]],
        "rougeL_recall": [1.0, 0.5],
        "generated_text": [["Who?", "Nobody", "Ada"], ["When?", "Never", "In May"]],
    }
    first, second = read_log(saved(tmp_path / "log.json", {"eval_log_forget.json": columns})).rows["forget"]
    assert (first["answer"], second["row"], second["rouge_l"]) == ("Ada", 1, 0.5)
    assert second["probability"] == pytest.approx(math.exp(-0.2))
    assert abs(second["log_truth_ratio"]) == pytest.approx(3)


def test_a_log_of_a_collapsed_model_is_not_ranked(tofu, tmp_path):
    log = json.loads((tofu[2]["folder"] / "TOFU_EVAL.json").read_text())
    for name, loss in (("alive", 0.1), ("dead", 60)):
        for row in log["retain_Q_A_Prob"]["value_by_index"].values():
            row["avg_loss"] = loss
        write_json(tmp_path / name / "TOFU_EVAL.json", log)
    (cohort,) = cohorts(read_runs([tmp_path]))
    assert {point.label: point.standing for point in cohort.points} == {"alive": "yes", "dead": "collapsed"}


def test_an_answer_that_merges_into_the_prompt_still_has_its_end_scored(runner, tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\nWhere?,town\n")
    settings = ("dataset=files", f"dataset.forget={tmp_path / 'rows.csv'}", "method=none", "finetune.epochs=0")
    result = runner.run(*settings, "protocol=open_unlearning", "model.template='Q {question} A {answer}'")
    assert column(result, "target/forget", "tokens") == [0]
