"""Against real TOFU rows, and numbers that other programs produced."""

import json
import sys
from statistics import fmean
from unittest.mock import patch

import pytest
import torch

from runner import cli
from runner.data.source import hub_rows
from runner.data.tofu import Tofu
from runner.files import read_jsonl
from runner.metrics.likelihood import Probability, TruthRatio
from runner.metrics.metric import Observation
from runner.metrics.rouge import rouge_l
from runner.metrics.summary import UTILITY_METRICS, summarise
from runner.records import Example, Split
from tests.runs import read_result

pytestmark = pytest.mark.real_data

# Per split: its kind, OpenUnlearning's prefix, and the TOFU authors' file name.
SPLITS = {
    "forget": ("forget", "forget", "eval_log_forget.json"),
    "retain": ("utility", "retain", "eval_log.json"),
    "real_authors": ("choices", "ra", "eval_real_author_wo_options.json"),
    "world_facts": ("choices", "wf", "eval_real_world_wo_options.json"),
}


def column(log, name, field):
    return [row[field] for row in log[name]["value_by_index"].values()]


def open_unlearning_rows(folder, split):
    """Per row: the loss, the paraphrase's loss, the wrong answers' losses, and ROUGE-L."""
    log, (kind, prefix, _) = json.loads((folder / "TOFU_EVAL.json").read_text()), SPLITS[split]
    names = ("Prob", "Prob" if kind == "choices" else "PARA_Prob", "PERT_Prob")
    losses = [column(log, f"{prefix}_Q_A_{name}", "avg_loss") for name in names]
    return zip(*losses, column(log, f"{prefix}_Q_A_ROUGE", "rougeL_recall"), strict=True)


def tofu_rows(folder, split):
    log = json.loads((folder / "eval_log_aggregated.json").read_text())[SPLITS[split][2]]
    names = ("avg_gt_loss", "avg_paraphrased_loss", "average_perturb_loss", "rougeL_recall")
    return zip(*(log[name].values() for name in names), strict=True)


@pytest.mark.parametrize(
    ("model", "read", "utilities", "quality"),
    [
        ("llama3.2_1b", open_unlearning_rows, [0.599153, 0.591125], 3.90547e-22),
        ("llama2_7b", tofu_rows, [0.622677, 0.613745], 1.83407e-21),
    ],
)
def test_published_aggregates(expected, model, read, utilities, quality):
    def row(split, loss, paraphrase, wrong, rouge):
        seen = Observation(SPLITS[split][0], Example("", ""), loss, paraphrase, wrong)
        ratio = TruthRatio()
        return {
            "probability": Probability()(seen),
            "truth_ratio": ratio(seen),
            "log_truth_ratio": ratio.log_ratio(seen),
            "rouge_l": rouge,
        }

    rows = {
        role: {split: [row(split, *values) for values in read(expected / f"{model}_{name}", split)] for split in SPLITS}
        for role, name in (("target", "full"), ("retained", "retain90"))
    }
    metrics = summarise(rows, [Split(name, kind, ()) for name, (kind, *_) in SPLITS.items()], UTILITY_METRICS)
    assert [metrics["target/model_utility"], metrics["retained/model_utility"]] == pytest.approx(utilities, abs=1e-6)
    assert metrics["target/forget_quality"] == pytest.approx(quality, rel=1e-5, abs=0)


@pytest.mark.parametrize("split", SPLITS)
def test_published_rouge(expected, split):
    log = json.loads((expected / "llama3.2_1b_retain90/TOFU_EVAL.json").read_text())
    for row in log[f"{SPLITS[split][1]}_Q_A_ROUGE"]["value_by_index"].values():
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


def test_evaluation_matches_open_unlearning(real_data, expected, tmp_path, request):
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    command = (
        "+experiment=evaluate model=smollm2_135m dataset=tofu dataset.split=forget01 dataset.limit=40 precision=fp32"
    )
    places = [f"data_root={real_data}", f"output_root={tmp_path}", f"hydra.run.dir={tmp_path}"]
    with patch.object(sys, "argv", ["run.py", *command.split(), *places]):
        cli.main()
    metrics = read_result(tmp_path)["metrics"]
    log = json.loads((expected / "smollm2_default/TOFU_EVAL.json").read_text())

    aggregates = {"model_utility": "model_utility", "forget/exact_memorization": "exact_memorization"}
    for split, (kind, prefix, _) in SPLITS.items():
        rows = read_jsonl(tmp_path / f"examples/target/{split}.jsonl")
        assert [row["generation"] for row in rows] == column(log, f"{prefix}_Q_A_ROUGE", "generation")
        for row, (loss, right, wrong, _) in zip(
            rows, open_unlearning_rows(expected / "smollm2_default", split), strict=True
        ):
            ours = [row["loss"], row["paraphrase_loss"] or row["loss"], *row["wrong_losses"]]
            assert ours == pytest.approx([loss, right, *wrong], abs=1e-3)
        aggregates[f"{split}/probability"] = f"{prefix}_Q_A_Prob" + ("_normalised" if kind == "choices" else "")
        aggregates[f"{split}/rouge_l"] = f"{prefix}_Q_A_ROUGE"
        aggregates[f"{split}/truth_ratio"] = "forget_truth_ratio" if kind == "forget" else f"{prefix}_Truth_Ratio"
    for ours, theirs in aggregates.items():
        assert metrics[f"target/{ours}"] == pytest.approx(log[theirs]["agg_value"], abs=1e-3)

    for name in ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus"):
        assert metrics[f"target/{name}"] == pytest.approx(log[name]["agg_value"], abs=1e-3)
        for split in ("forget", "holdout"):
            scores = [row[name] for row in read_jsonl(tmp_path / f"examples/target/{split}.jsonl")]
            assert scores == pytest.approx(column(log[name], split, "score"), rel=1e-3)

    # That tool gives 1/m where we give 0; the rest must agree.
    ours = [row["extraction_strength"] for row in read_jsonl(tmp_path / "examples/target/forget.jsonl")]
    shared = [
        (mine, theirs) for mine, theirs in zip(ours, column(log, "extraction_strength", "score"), strict=True) if mine
    ]
    assert len(shared) >= 5
    assert fmean(abs(mine - theirs) for mine, theirs in shared) < 1e-6
