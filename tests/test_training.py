import copy
import math
from collections import Counter
from itertools import compress
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from runner.core.files import read_jsonl
from runner.lm.load import load_encoder
from runner.records import Example
from runner.train import learner
from tests import plain, tiny
from tests.runs import METHODS, cached, disagreement

ONLY_UNLEARN = ("finetune.epochs=0", "until=unlearn")


def unlearned(runner, *overrides, root):
    result = runner.run(*ONLY_UNLEARN, *overrides, root=root)
    assert not cached(result)["unlearn"]
    return Path(result["stages"]["unlearn"]["path"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_the_update_is_the_same_for_any_micro_batch_and_any_parts_of_the_logits(runner, method, monkeypatch):
    whole = unlearned(runner, f"method={method}", "engine.micro_batch=7", root="whole")
    monkeypatch.setattr("runner.lm.model.LOGITS_AT_ONCE", 10 * tiny.VOCABULARY)
    parts = [unlearned(runner, f"method={method}", f"engine.micro_batch={size}", root=str(size)) for size in (3, 1)]
    assert max(disagreement(runner.model_folder, whole, part) for part in parts) < 3e-4


def textbook_loss(method, model, target, forget, retain, refused, joined):
    def cross_entropy(rows):
        return torch.cat([plain.token_nll(model, row) for row in rows]).mean()

    def kl(first, second):
        p, q = (
            torch.cat([plain.answer_logits(side, row) for row in retain]).log_softmax(-1) for side in (first, second)
        )
        return torch.nn.functional.kl_div(q, p, log_target=True, reduction="batchmean")

    def npo():
        gaps = torch.stack([plain.token_nll(model, row).sum() - plain.token_nll(target, row).sum() for row in forget])
        return -2 / 0.1 * torch.nn.functional.logsigmoid(0.1 * gaps).mean()

    return {
        "method=ga": lambda: -cross_entropy(forget),
        "method=gd method.retain.weight=3": lambda: -cross_entropy(forget) + 3 * cross_entropy(retain),
        "method=ga_klr": lambda: -cross_entropy(forget) + kl(model, target),
        "method=ga_klr method.retain.direction=target_current": lambda: -cross_entropy(forget) + kl(target, model),
        "method=npo": lambda: npo() + cross_entropy(retain),
        "method=idk": lambda: cross_entropy(refused) + cross_entropy(retain),
        "method=ga scope.weight=2": lambda: -cross_entropy(forget) + 2 * cross_entropy(joined),
    }[method]()


@pytest.mark.parametrize(
    "method",
    [
        "method=ga",
        "method=gd method.retain.weight=3",
        "method=ga_klr",
        "method=ga_klr method.retain.direction=target_current",
        "method=npo",
        "method=idk",
        "method=ga scope.weight=2",
    ],
)
def test_each_method_equals_a_textbook_loop(runner, method, tmp_path):
    settings = [*method.split(), "unlearn.lr=1e-2", "unlearn.weight_decay=0.5", "engine.micro_batch=3"]
    folder = unlearned(runner, *settings, root="out")
    job = runner.stages(*ONLY_UNLEARN, *settings)["unlearn"].job
    encode, model = load_encoder(job.start), tiny.model()
    target = copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW([{"params": p, "weight_decay": 0.5 if p.ndim > 1 else 0} for p in model.parameters()])

    losses = []
    for batch, rate in zip(job.batches(), [5e-3, 1e-2, 1e-2, 5e-3], strict=True):
        forget = [encode(draw.rows["forget"]) for draw in batch]
        retain = [encode(draw.rows["retain"]) for draw in batch if "retain" in draw.rows]
        refused = [encode(job.terms["forget"].examples(draw)[0]) for draw in batch]
        pairs = [(draw.rows["forget"], draw.rows["retain"]) for draw in batch if "retain" in draw.rows]
        joined = [encode(Example(f"{first.question} {second.question}", second.answer)) for first, second in pairs]
        losses.append(textbook_loss(method, model, target, forget, retain, refused, joined))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()

    model.save_pretrained(tmp_path / "textbook")
    curves = read_jsonl(folder / "curves.jsonl")[1:]
    assert [point["loss"] for point in curves] == pytest.approx([loss.item() for loss in losses], abs=1e-3)
    assert min(point["grad_norm"] for point in curves) > 1  # so clipping took part
    assert disagreement(runner.model_folder, folder, tmp_path / "textbook") < 1e-3


def test_an_epoch_draws_each_forget_row_once_with_a_refusal_of_its_own(runner):
    job = runner.stages("method=idk")["unlearn"].job
    batches = list(job.batches())
    assert [len(batch) for batch in batches] == [7, 3, 7, 3]
    assert Counter(draw.rows["forget"] for draw in batches[0] + batches[1]) == Counter(job.data["forget"])
    refusals = [job.terms["forget"].examples(draw)[0] for batch in batches for draw in batch]
    assert {row.answer for row in refusals} <= set(job.terms["forget"].refusals)
    assert len(set(refusals)) > 10
    assert batches != list(runner.stages("method=idk", "seed=1")["unlearn"].job.batches())


@pytest.mark.parametrize(("settings", "models"), [("method=npo", 1), ("method=ga_klr", 2)])
def test_only_kl_keeps_a_second_model(runner, monkeypatch, settings, models):
    loaded, load = [], learner.Learner._load
    monkeypatch.setattr(learner.Learner, "_load", lambda self: loaded.append(1) or load(self))
    unlearned(runner, settings, root="out")
    assert len(loaded) == models


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_npo_starts_at_its_known_value(runner, precision):
    folder = unlearned(runner, "method=npo", f"precision={precision}", root="out")
    assert read_jsonl(folder / "curves.jsonl")[1]["loss_forget"] == pytest.approx(20 * math.log(2), rel=2e-3)


def test_bf16_keeps_updates_too_small_for_bf16_weights(runner):
    exact, rough = (unlearned(runner, "unlearn.lr=1e-6", f"precision={name}", root=name) for name in ("fp32", "bf16"))
    assert 1e-3 < disagreement(runner.model_folder, exact, rough) < 0.1


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_gradient_checkpointing_changes_nothing(runner, architecture, tmp_path):
    start = tiny.save(tmp_path / "start", architecture)
    stored, recomputed = (
        unlearned(runner, f"model.path={start}", f"engine.gradient_checkpointing={flag}", root=flag)
        for flag in ("false", "true")
    )
    assert disagreement(start, stored, recomputed) < 1e-5


def test_lora_saves_a_merged_model_and_its_adapter(runner):
    result = runner.run("finetune.lora_rank=2", "unlearn.lora_rank=2", "method=ga_klr", "until=unlearn")
    target, folder = (Path(result["stages"][name]["path"]) for name in ("finetune", "unlearn"))
    ids = torch.arange(10, 20)[None]
    merged = AutoModelForCausalLM.from_pretrained(folder)(ids).logits
    torch.testing.assert_close(
        AutoPeftModelForCausalLM.from_pretrained(folder / "adapter")(ids).logits, merged, atol=1e-4, rtol=0
    )
    assert (AutoModelForCausalLM.from_pretrained(target)(ids).logits - merged).abs().max() > 1e-2
    # The disabled adapter is the fine-tuned target, so the divergence starts at zero and then grows.
    divergence = [point["loss_retain"] for point in read_jsonl(folder / "curves.jsonl")[1:]]
    assert abs(divergence[0]) < 1e-6 < divergence[-1]


def test_curves_during_unlearning_meet_the_evaluations(runner):
    result = runner.run("unlearn.eval_every=3")
    watched = [
        point for point in read_jsonl(result["folder"] / "curves/unlearn.jsonl") if "probability_forget" in point
    ]
    assert [point["step"] for point in watched] == [0, 3, 4]
    for role, point in (("target", watched[0]), ("unlearned", watched[-1])):
        for split in ("forget", "retain"):
            assert point[f"probability_{split}"] == pytest.approx(
                result["metrics"][f"{role}/{split}/probability"], rel=1e-4
            )


@pytest.mark.parametrize("method", ["npo", "ga_klr"])
def test_a_long_batch_never_has_all_its_logits(runner, monkeypatch, method):
    monkeypatch.setattr("runner.lm.model.LOGITS_AT_ONCE", 10 * tiny.VOCABULARY)
    sizes = []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, output: (
            sizes.append(output.numel()) if getattr(module, "out_features", 0) == tiny.VOCABULARY else None
        )
    ):
        unlearned(runner, f"method={method}", root="out")
    assert len([size for size in sizes if size > 10 * tiny.VOCABULARY]) <= 2  # each model's check of its route


def test_the_dual_weight_follows_the_retain_loss_after_the_warm_up(runner):
    folder = unlearned(runner, "method=pdu", "method.retain.warmup_epochs=1", "unlearn.epochs=3", root="out")
    curves, weight = read_jsonl(folder / "curves.jsonl")[1:], 100
    assert ["weight_retain" in point for point in curves] == [False] * 3 + [True] * 3
    for point in curves[2:]:
        assert point["loss"] == pytest.approx(point["loss_forget"] + weight * point["loss_retain"])
        weight += 5 * (point["loss_retain"] - 0.3)


MATCHED = ("method=ga", "dataset.limit=4", "matched.rows=5", "unlearn.eval_every=1")


@pytest.mark.parametrize("lora", [0, 2])
def test_matched_utility_keeps_the_last_weights_that_are_good_enough(runner, lora):
    settings = (*MATCHED, "unlearn.epochs=5", "unlearn.decay=none", f"unlearn.lora_rank={lora}", "finetune.epochs=3")
    settings += (f"unlearn.lr={1e-2 if lora else 1e-3}", "unlearn.warmup_epochs=0")
    result = runner.run(*settings, "matched.share=0.7")
    scores = [point["probability_validation"] for point in read_jsonl(result["folder"] / "curves/unlearn.jsonl")]
    step = result["metrics"]["matched/step"]
    assert 0 < step < 10
    assert scores[step] >= 0.7 * scores[0] > max(scores[step + 1 :])
    stopped = runner.run(*settings, f"unlearn.max_steps={step}", "until=unlearn")
    paths = [result["stages"]["finetune"]["path"], *(run["stages"]["unlearn"]["path"] for run in (result, stopped))]
    assert disagreement(*paths) == 0


def test_validation_rows_are_neither_reported_nor_rehearsed(runner):
    stages = runner.stages(*MATCHED, "method=gd", "matched.share=0.7")
    job, reported = stages["unlearn"].job, stages["evaluate_unlearned"].job.splits
    others = {row.question for rows in (job.data["retain"], *(split.examples for split in reported)) for row in rows}
    assert len({row.question for row in job.watched["validation"]} - others) == 5
    with pytest.raises(SystemExit, match="needs 32 retain rows"):
        runner.run("matched.share=0.7")


def test_a_collapsed_model_is_flagged(runner, capsys):
    settings = ("method=ga", "finetune.epochs=4")
    assert runner.run(*settings, "unlearn.lr=1e-5")["metrics"]["unlearned/collapsed"] == 0
    assert "COLLAPSED" not in capsys.readouterr().out
    assert runner.run(*settings, "unlearn.lr=0.1")["metrics"]["unlearned/collapsed"] == 1
    assert "COLLAPSED" in capsys.readouterr().out


def test_altpo_trains_on_the_targets_usable_samples(runner):
    settings = ("method=altpo", "finetune.epochs=12", "until=unlearn")
    result, stages = runner.run(*settings), runner.stages(*settings)
    sampled = read_jsonl(stages["alternatives"].entry.path / "alternatives.jsonl")
    usable = [tuple(compress(row["samples"], row["usable"])) for row in sampled]
    assert [row.alternatives for row in stages["unlearn"].job.data["forget"]] == usable
    assert 0 < result["metrics"]["alternatives/share"] == sum(map(bool, usable)) / 10
