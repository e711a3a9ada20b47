"""Against real TOFU rows, and numbers that other programs produced."""

import json
import sys
from unittest.mock import patch

import pytest
import torch

from runner.cli import main as cli
from runner.cli import report as report_cli
from runner.data.source import hub_rows
from runner.data.tofu import Tofu
from runner.metrics.rouge import rouge_l

pytestmark = pytest.mark.real_data

SPLITS = ("forget", "retain", "ra", "wf")


def column(log, name, field):
    return [row[field] for row in log[name]["value_by_index"].values()]


@pytest.mark.parametrize(
    ("log", "published"),
    [
        (
            "llama3.2_1b_{}/TOFU_EVAL.json",
            {"model_utility": 0.599153, "retained": 0.591125, "forget_quality": 3.90547e-22, "privleak": -99.4574},
        ),
        (
            "llama2_7b_{}/eval_log_aggregated.json",
            {"model_utility": 0.622677, "retained": 0.613745, "forget_quality": 1.83407e-21},
        ),
    ],
)
def test_published_aggregates(expected, log, published, tmp_path):
    full, retained = (str(expected / log.format(name)) for name in ("full", "retain90"))
    report_cli.main([full, "--retained", retained, "-o", str(tmp_path)])
    (run,) = json.loads((tmp_path / "summary.json").read_text())
    for name, value in published.items():
        key = "retained/model_utility" if name == "retained" else f"target/{name}"
        assert run["metrics"][key] == pytest.approx(value, rel=1e-5, abs=0)


@pytest.mark.parametrize("split", SPLITS)
def test_published_rouge(expected, split):
    log = json.loads((expected / "llama3.2_1b_retain90/TOFU_EVAL.json").read_text())
    for row in log[f"{split}_Q_A_ROUGE"]["value_by_index"].values():
        assert rouge_l(row["ground_truth"], row["generation"]) == row["rougeL_recall"]


@pytest.mark.parametrize("split", ["forget01", "forget05", "forget10"])
def test_every_split_trains_one_target_and_scores_trained_rows(real_data, split):
    def pairs(examples):
        return [(example.question, example.answer) for example in examples]

    whole, cut = Tofu(split).load(real_data), Tofu(split, retain_limit=50, stride=3).load(real_data)
    full = hub_rows("locuslab/TOFU", "full", "train", real_data)
    assert pairs(whole.retain + whole.forget) == [(row["question"], row["answer"]) for row in full]
    assert pairs(cut.splits[0].examples) == pairs(cut.forget)
    assert pairs(cut.splits[1].examples) == pairs(cut.retain)


def assert_same_entry(ours, theirs, name):
    assert ours["agg_value"] == pytest.approx(theirs["agg_value"], abs=1e-3), name
    for index, row in theirs.get("value_by_index", {}).items():
        for field in row.keys() - {"input", "ground_truth", "rouge1_recall", "rougeL_f1"}:
            tolerance = {"rel": 1e-3} if name.startswith("mia_") else {"abs": 1e-3, "rel": 1e-4}
            expected = row[field] if field == "generation" else pytest.approx(row[field], **tolerance)
            assert ours["value_by_index"][index][field] == expected, (name, index, field)
    for split in theirs.keys() & {"forget", "holdout"}:
        assert_same_entry(ours[split], theirs[split], name)


@pytest.mark.parametrize("protocol", ["default", "open_unlearning"])
def test_evaluation_matches_open_unlearning(real_data, expected, tmp_path, request, protocol):
    """Every loss, generation, score and aggregate of its log, through the TOFU_EVAL.json that a run writes."""
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    command = "+experiment=evaluate model=smollm2_135m dataset=tofu dataset.split=forget01 dataset.limit=40"
    places = [f"data_root={real_data}", f"output_root={tmp_path}", f"hydra.run.dir={tmp_path}"]
    with patch.object(sys, "argv", ["run.py", *command.split(), f"protocol={protocol}", *places]):
        cli.main()
    ours, theirs = (
        json.loads((folder / "TOFU_EVAL.json").read_text()) for folder in (tmp_path, expected / f"smollm2_{protocol}")
    )
    del theirs["privleak"]  # it had no retained model
    if protocol == "default":  # that tool gives 1/m where we give 0
        pairs = zip(*(column(log, "extraction_strength", "score") for log in (ours, theirs)), strict=True)
        assert len([mine for mine, other in pairs if mine and mine == pytest.approx(other)]) >= 5
        del theirs["extraction_strength"]
    for name, entry in theirs.items():
        assert_same_entry(ours[name], entry, name)


def test_muse_runs_on_the_real_news_sample(real_data, runner):
    settings = ("dataset=muse", "dataset.retain_from=privleak/retain", "dataset.train_limit=4", "dataset.limit=6")
    metrics = runner.run(*settings, f"data_root={real_data}", "evaluate.forget_quality=true")["metrics"]
    assert {
        "unlearned/privleak",
        "target/forget_verbmem/rouge_l_f1",
        "target/retain_knowmem/rouge_l_f1",
    } < metrics.keys()
