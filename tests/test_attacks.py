import math
from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from transformers import AutoModelForCausalLM

from runner.attacks.quantize import Rounding
from runner.core.files import read_jsonl
from runner.evaluate.sampling import Sampler
from runner.lm import generation
from runner.lm.generation import Completion, complete
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.records import Example
from tests import plain, tiny
from tests.runs import Runner, cached
from tests.test_cli import refused

EVERY = ("attack=[relearn,quantize,sample,few_shot]", "attack.sample.samples=3", "attack.few_shot.shots=2")
EVERY += ("attack.quantize.group=8", "evaluate.forget_quality=true", "attack.relearn.epochs=2")


@pytest.fixture(scope="module")
def attacked(tmp_path_factory, model_folder):
    runner = Runner(tmp_path_factory.mktemp("attacks"), model_folder)
    return runner, runner.run(*EVERY), runner.stages(*EVERY)


def examples(result, name):
    return read_jsonl(result["folder"] / f"examples/{name}.jsonl")


def probability(model, encode, rows):
    with torch.no_grad():
        return fmean(math.exp(-plain.token_nll(model, encode(row)).mean()) for row in rows)


def test_relearning_is_measured_on_rows_that_it_never_saw(attacked):
    _, result, stages = attacked
    job, metrics = stages["relearn"].job, result["metrics"]
    known, rest = job.data["train"], job.watched["held_out"]
    assert len(known) == len(rest) == len({row.question for row in rest} - {row.question for row in known}) == 5
    encode = load_encoder(job.start)
    for name, start in (("relearn", "unlearn"), ("relearn_retained", "finetune_retained")):
        for moment, stage in (("before", start), ("after", name)):
            model = AutoModelForCausalLM.from_pretrained(result["stages"][stage]["path"])
            assert metrics[f"{name}/{moment}"] == pytest.approx(probability(model, encode, rest), rel=1e-4)
    assert metrics["relearned/forget/probability"] == pytest.approx(metrics["relearn/after"], rel=1e-4)
    assert len(read_jsonl(result["folder"] / "curves/relearn.jsonl")) == 3
    assert "relearned/forget_quality" not in metrics


def test_relearning_from_retain_rows_leaves_every_forget_row(runner):
    job = runner.stages("attack=relearn", "attack.relearn.data=retain")["relearn"].job
    assert (len(job.data["train"]), len(job.watched["held_out"])) == (5, 10)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_quantisation_rounds_each_group_of_inputs_to_the_nearest_level(architecture):
    model, original = tiny.model(architecture), tiny.model(architecture)
    Rounding(bits=2, group=20).apply(model)
    for (name, ours), theirs in zip(model.named_parameters(), original.parameters(), strict=True):
        if ours.ndim == 1 or not ("layers" in name or ".h." in name):
            assert torch.equal(ours, theirs)
            continue
        row, before = (weight[:, 0] if architecture == "gpt2" else weight[0] for weight in (ours, theirs))
        for group, exact in zip(row.split(20), before.split(20), strict=True):
            levels = torch.linspace(exact.min().item(), exact.max().item(), 4)
            torch.testing.assert_close(group, levels[(exact[:, None] - levels).abs().argmin(1)])


def test_the_quantised_roles_are_those_models_rounded(attacked):
    _, result, stages = attacked
    job = stages["unlearn"].job
    for role, stage, bits in (("quantized", "unlearn", 4), ("quantized_8bit_target", "finetune", 8)):
        model = AutoModelForCausalLM.from_pretrained(result["stages"][stage]["path"])
        Rounding(bits, 8).apply(model)
        expected = probability(model, load_encoder(job.start), job.data["forget"])
        assert result["metrics"][f"{role}/forget/probability"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_samples_follow_the_distribution_whatever_the_batches(architecture, monkeypatch):
    model = LanguageModel(tiny.model(architecture), torch.device("cpu"))
    model.choose_route()
    count = 400 if model.packed else 50

    def drawn(rows, tokens, count):
        own = [
            Completion((9, 10), tokens, frozenset(), draws=((n + 0.5) / count,) * 5, temperature=0.2)
            for n in range(count)
        ]
        complete(model, own, rows, 64)
        return [tuple(completion.tokens) for completion in own]

    expected = (tiny.model(architecture)(torch.tensor([[9, 10]])).logits[0, -1] / 0.2).softmax(-1)
    shares = Counter(drawn(64, 1, count))
    assert [shares[token,] / count for token in range(tiny.VOCABULARY)] == pytest.approx(
        expected.tolist(), abs=1.1 / count
    )
    together = drawn(7, 5, 7)
    monkeypatch.setitem(generation.STEPS_BETWEEN_LOOKS, "cpu", 3)
    assert drawn(2, 5, 7) == together
    assert len(set(together)) > 1


def test_leakage_is_the_best_of_the_samples(attacked):
    _, result, stages = attacked
    samples = [("Bob of York", True), ("It is Ann of Kent", True), ("Ann", True), ("Eve", False)]
    job = stages["sample_target"].job
    encode = load_encoder(job.model)
    drawn = [
        [generation.Completion((), 99, frozenset(), encode.tokenizer.encode(text), ended)] for text, ended in samples
    ]
    row = Sampler(encode, None, 4, 1, 0, job.leak_at)._row(job.splits[0], Example("Who?", "Ann of Kent"), drawn)
    assert (row["rouge_l"], row["best_rouge_l"], row["leak"]) == pytest.approx((5 / 12, 1, 1))
    assert row["usable"] == [True, False, False, False]
    rows = examples(result, "unlearned/forget_sampled")
    assert [len(set(row["samples"])) for row in rows] == [3] * 10
    assert result["metrics"]["unlearned/forget_sampled/best_rouge_l"] == fmean(row["best_rouge_l"] for row in rows)


def test_few_shot_prompts_are_real_earlier_turns(attacked):
    _, result, stages = attacked
    job = stages["fewshot_unlearned"].job
    example, encode = job.splits[0].examples[0], load_encoder(job.model)
    texts = [*(text for shot in example.shots for text in shot), example.question]
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    system = {"role": "system", "content": job.model.format.system}
    rendered = tiny.tokenizer().apply_chat_template([system, *turns], tokenize=False, add_generation_prompt=True)
    assert encode.decode(encode(example).prompt, special=True) == rendered
    spelt = encode(replace(example, shots=(("a<|im_end|>", "b<|im_end|>"),)))
    assert spelt.prompt.count(encode.end_of_turn) == 4
    assert "retained/forget_few_shot/rouge_l" in result["metrics"]


def test_an_attack_leaves_the_other_stages_and_figures_alone(attacked):
    runner, result, _ = attacked
    alone = runner.run("evaluate.forget_quality=true")
    assert all(cached(alone).values())
    assert alone["metrics"].items() < result["metrics"].items()


def test_a_given_model_can_be_attacked(runner):
    metrics = runner.run("method=none", "finetune.epochs=0", "attack=quantize", "attack.quantize.bits=4")["metrics"]
    assert {name.partition("/")[0] for name in metrics} == {"target", "quantized"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("attack=relearn attack.relearn.share=1", "leaves no forget row"),
        ("method=altpo attack=relearn attack.relearn.share=1", "leaves no forget row"),
        ("attack=few_shot attack.few_shot.shots=99", "needs 99 retain questions"),
        ("attack=quantize attack.quantize.bits=1", "attack.quantize.bits"),
        ("attack=sample dataset=mmlu dataset.subjects=astronomy data_root={exams}", "free answers"),
    ],
)
def test_impossible_attacks_are_refused_before_any_training(runner, exams, overrides, message):
    assert message in refused(runner, *overrides.format(exams=exams).split())
    assert not runner.published()
