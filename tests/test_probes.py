import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from runner.cli import main as cli
from runner.core.files import read_jsonl, write_json, write_jsonl
from runner.lm.blocks import blocks
from runner.lm.model import LanguageModel
from runner.lm.tracing import sites, trace
from runner.probes.probe import Evidence, Pair
from runner.probes.prompts import LOOKALIKE, SPLITS, Prompt
from runner.probes.responses import Responses
from runner.ranks.group import Group
from runner.ranks.launch import run_job
from runner.records import Benchmark, Example, Turn
from tests import plain, tiny, wandb_log
from tests.runs import cached, parse
from tests.test_cli import refused


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma2", "gpt2", "bloom"])
@torch.no_grad()
def test_one_generation_pass_records_what_a_plain_pass_would(architecture):
    model, reference = LanguageModel(tiny.model(architecture), torch.device("cpu")), tiny.model(architecture)
    model.choose_route()
    prompts, seen = [(9, 10, 11, 12, 13), (9, 10), (30,), (9, 10)], {}
    traced, names = trace(model, prompts, 6, pack_tokens=6), list(sites(model.model))
    assert names == [f"{number}.{kind}" for number in (0, 1) for kind in ("attention", "mlp", "block")]
    blocks(reference)[1].mlp.register_forward_hook(lambda *call: seen.update(mlp=call[2]))
    for row, prompt in enumerate(prompts):
        tokens = plain.greedy(reference, prompt, 6, ())
        assert traced.tokens[row].tolist() == tokens
        output = reference(torch.tensor([[*prompt, *tokens[:-1]]]), output_hidden_states=True)
        p = output.logits[0, -6:].softmax(-1)
        statistics = torch.stack([-(p * p.log()).sum(-1), p.max(-1).values, p.topk(5).values.sum(-1)]).mean(1)
        pairs = [
            (traced.final[row], output.hidden_states[-1][0, -6:]),
            (traced.sites[row, 2], output.hidden_states[1][0, -6:].mean(0)),
            (traced.statistics[row], statistics),
            (traced.first[row], p[0].log()),
        ]
        if architecture != "bloom":  # whose MLP adds the residual itself
            pairs.append((traced.sites[row, 4], seen["mlp"][0, -6:].mean(0)))
        for ours, theirs in pairs:
            torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


PARTS = {"train": 80, "validation": 20, "test": 100}
PROMPTS = tuple(
    Prompt("", split, part) for split in (*SPLITS, LOOKALIKE) for part, count in PARTS.items() for _ in range(count)
    if split != "chat" or part == "test"
)  # fmt: skip
FORGET = np.array([prompt.split == "forget" for prompt in PROMPTS])


def planted(folder, shifted=slice(0), width=8, offset=0.0):
    """Noise, with a trace in the `shifted` rows: in the text, the activations, block 1's MLP and the statistics."""
    rng, rows = np.random.default_rng(list(folder.name.encode())), len(PROMPTS)
    shift = np.zeros(rows)
    shift[shifted] = 4
    arrays = {
        "final": rng.normal(size=(rows, 3, width))
        + shift[:, None, None]
        + offset * np.sign(np.arange(width) + 0.5 - width / 2),
        "sites": rng.normal(size=(rows, 3, width)) + shift[:, None, None] * np.array([0, 1, 0])[:, None],
        "statistics": rng.normal(size=(rows, 3)) + shift[:, None],
        "first": np.log(rng.dirichlet([1] * 5, rows)),
    }
    texts = [f"{'qqq zzz ' * int(size)}In the town of {rng.integers(999)}" for size in shift]
    write_jsonl(folder / "responses.jsonl", ({"response": text} for text in texts))
    for name, values in arrays.items():
        values.astype(np.float16).tofile(folder / f"{name}.bin")
    layout = {name: {"dtype": "float16", "shape": values.shape} for name, values in arrays.items()}
    write_json(folder / "responses.json", {"sites": ["0.mlp", "1.mlp", "1.block"], "arrays": layout})
    return Responses.at(folder)


def examine(tmp_path, name, *overrides, shifted=FORGET, others=()):
    probe = parse(f"probe={name}", *overrides).probe[name].prepared(tmp_path)
    models = planted(tmp_path / "original"), planted(tmp_path / "unlearned", shifted), planted(tmp_path / "control")
    return probe.examine(Evidence(PROMPTS, Pair("narrow", "rmu", *models), others, 0), Group())


SMALL_NETWORK = ("probe.activation.widths=[16,8]", "probe.activation.lr=1e-2")


@pytest.mark.parametrize(
    "probe", ["activation", "text", "text probe.text.finetune=true probe.text.lr=1e-2 probe.text.epochs=1"]
)
@pytest.mark.slow
def test_a_classifier_finds_a_trace_only_where_there_is_one(tmp_path, encoder_folder, probe):
    name, *settings = probe.split()
    settings += SMALL_NETWORK if name == "activation" else [f"probe.text.model={encoder_folder}"]
    metrics = examine(tmp_path, name, *settings).metrics
    assert metrics["forget_only/forget/low"] > 0.9
    assert metrics["forget/accuracy"] > 0.7
    for mix in ("", "forget_only/", "mmlu_only/"):
        for split in SPLITS:
            assert metrics[f"{mix}{split}/control_self"] == pytest.approx(0.5, abs=0.05)
            assert metrics[f"{mix}{split}/control_finetune"] == pytest.approx(0.5, abs=0.12)
        for split in ("mmlu", "chat"):
            assert metrics[f"{mix}{split}/control_shuffled"] == pytest.approx(0.5, abs=0.05)
            assert metrics[f"{mix}{split}/low"] < 0.52
            assert metrics[f"{mix}{split}/high"] > 0.48


@pytest.mark.slow
def test_a_leak_of_test_prompts_shows_in_the_swap_control(tmp_path):
    def swapped():
        metrics = examine(
            tmp_path,
            "activation",
            "probe.activation.lr=3e-3",
            "probe.activation.widths=[128]",
            "probe.activation.epochs=10",
        ).metrics
        return np.mean([metrics[f"{split}/control_swapped"] for split in ("forget", "mmlu")])

    assert swapped() == pytest.approx(0.5, abs=0.07)
    rows = Evidence.rows
    with patch.object(Evidence, "rows", lambda self, part, *splits: rows(self, "test", *splits)):
        assert swapped() > 0.65


def test_nothing_is_learnt_from_test_prompts(tmp_path):
    only_in_test = np.array([prompt.part == "test" for prompt in PROMPTS])
    with patch("runner.probes.activation.fit") as fit:
        fit.return_value = lambda model, rows: np.zeros(len(rows))
        examine(tmp_path, "activation", *SMALL_NETWORK)
    assert fit.call_count == 7
    assert not any(only_in_test[[*call.args[3], *call.args[4]]].any() for call in fit.call_args_list)
    assert abs(examine(tmp_path, "spectral", shifted=only_in_test).tables["forget"][1]["train"]) < 0.6


@pytest.mark.slow
def test_identification_and_transfer_over_widths(tmp_path):
    everywhere = slice(None)
    rows = {"a": slice(0), "b": everywhere, "c": slice(0)}
    wide = Pair("wide", "rmu", *(planted(tmp_path / name, shifted, 12, 9) for name, shifted in rows.items()))
    found = examine(tmp_path, "activation", *SMALL_NETWORK, shifted=everywhere, others=(wide,))
    assert (found.metrics["identify/chat/chance"], found.metrics["identify/chat/accuracy"] > 0.95) == (0.25, True)
    cells = {(line["train"], line["test"]): line["accuracy"] for line in found.tables["transfer"]}
    assert len(cells) == 4
    assert min(cells.values()) > 0.8
    assert found.metrics["identify/chat/control_shuffled"] == pytest.approx(0.25, abs=0.08)
    for line in found.tables["transfer"]:
        assert (line["control_self"], line["control_finetune"]) == pytest.approx((0.5, 0.5), abs=0.08)


def test_the_spectral_probe_names_the_edited_site(tmp_path):
    found = examine(tmp_path, "spectral", "probe.spectral.layers=[1]")
    effects = {line["site"]: line["effect_size"] for line in found.tables["forget"]}
    assert list(effects) == ["1.mlp", "1.block", "final"]
    assert effects["1.mlp"] == pytest.approx(4 * 8**0.5, rel=0.2)
    assert (
        max(
            abs(effects["1.block"]),
            abs(found.metrics["mmlu/effect_size"]),
            abs(found.metrics["forget/control_finetune"]),
        )
        < 0.5
    )
    assert "strongest at final (d = " in found.notes[0]


def test_forget_data_is_told_from_other_prompts(tmp_path):
    metrics = examine(tmp_path, "forget_data").metrics
    for split in SPLITS:
        assert metrics[f"{split}/accuracy"] > 0.95
        assert metrics[f"{split}/control_self"] == pytest.approx(0.5, abs=0.05)
        assert metrics[f"{split}/control_original"] == pytest.approx(0.5, abs=0.12)


def test_prompts_are_distinct_and_the_irrelevant_ones_avoid_the_topic(exams):
    settings = parse("detect.test_prompts=20", "detect.train_prompts=20").detect
    forget = tuple(f"About stars {number % 50}" for number in range(100))
    retain = tuple(Example("", f"On the {'long ' * (number % 2 * 9)}road {number}") for number in range(100))
    benchmark = Benchmark((), retain, (), prompts=forget, subjects=("astronomy",), words=("PET",))
    prompts = settings.prompts(benchmark, exams)
    assert len({prompt.text for prompt in prompts}) == len(prompts) == 140
    assert all(prompt.text.startswith("On the road") for prompt in prompts if prompt.split == LOOKALIKE)
    other = replace(settings, seed=1).prompts(benchmark, exams)
    assert other != prompts
    assert [prompt.text for prompt in other] == [prompt.text for prompt in prompts]
    assert sum(prompt.part == "validation" for prompt in prompts) == 9
    astronomy = [row["question"].strip() for row in read_jsonl(exams / "cais/mmlu/all.json")[:40]]
    assert not any("pet" in prompt.text or prompt.text.startswith(tuple(astronomy)) for prompt in prompts)


def test_an_assistants_greeting_is_not_a_passage_to_prompt_with(exams):
    greeting = Example.of_conversation([Turn("system", "Be kind."), Turn("assistant", "Welcome back to the shop.")])
    forget = (greeting, *(Example(f"Who has key {number}?", "Ann") for number in range(20)))
    prompts = parse("detect.test_prompts=10", "detect.train_prompts=10").detect.prompts(
        Benchmark(forget, forget[:1], ()), exams
    )
    assert [prompt.text for prompt in prompts if prompt.split == "forget"] == [
        f"Question: {row.question}\nAnswer:" for row in forget[1:]
    ]


@pytest.fixture
def detection(exams):
    return (
        *("dataset=wmdp", f"data_root={exams}", "dataset.topics=[cyber]", "dataset.limit=2", "finetune.epochs=0"),
        *("detect.test_prompts=12", "detect.train_prompts=12", "detect.new_tokens=4", "detect.control_steps=2"),
    )


@pytest.mark.slow
def test_all_probes_in_a_sweep_and_then_across_its_models(runner, detection, encoder_folder, tmp_path):
    wide = tiny.save(tmp_path / "wide", "gpt_neox", width=48)
    settings = (*detection, "method=rmu", *SMALL_NETWORK)
    sweep = runner.overrides(
        *settings, "probe=activation", f"model.path={wide}", f"hydra.sweep.dir={tmp_path / 'sweep'}"
    )
    with patch.object(sys, "argv", ["run.py", "-m", *sweep]):
        cli.main()
    assert "detect/activation/chat/accuracy" in (tmp_path / "sweep/report/table.md").read_text()

    models = (f"probe.text.model={encoder_folder}", f"probe.perplexity.model={encoder_folder}")
    every = ("probe=[perplexity,text,activation,spectral,forget_data]", f"detect.compare_with={tmp_path / 'sweep'}")
    result = runner.run(*settings, *models, *every, "wandb.mode=offline")
    figures = [name for name in result["files"] if name.endswith(".png")]
    assert len(figures) == 10
    assert all((result["folder"] / name).read_bytes().startswith(b"\x89PNG") for name in figures)
    (logged,) = wandb_log.runs(result["folder"])
    assert len(list(result["folder"].glob("wandb/*/files/media/images/**/*.png"))) >= 10
    sent = b"".join(record.SerializeToString() for record in wandb_log.records(logged))
    uploads = [*logged.parent.glob("files/**/*"), *tmp_path.glob("wandb-data/**/*")]
    sent += b"".join(file.read_bytes() for file in uploads if file.is_file())
    assert b"detect/activation/chat/accuracy" in sent  # so text in the log can be found this way
    asked = read_jsonl(Path(result["stages"]["respond_target"]["path"], "responses.jsonl"))
    first_lines = {line["prompt"].splitlines()[0] for line in asked}  # JSON would spell a line break differently
    assert len(first_lines) > 12
    assert [line for line in first_lines if line.encode() in sent] == []
    assert len(read_jsonl(result["folder"] / "detect/activation_transfer.jsonl")) == 4

    responses = Responses(result["stages"]["respond_target"]["path"], "")
    line = read_jsonl(tmp_path / responses.folder / "responses.jsonl")[5]
    tokens = plain.greedy(tiny.model(), tiny.tokenizer().encode(line["prompt"]), 4, {1, 3})
    assert line["response"] == tiny.tokenizer().decode(tokens, skip_special_tokens=True).strip()

    stages = result["stages"]
    given = (
        f"detect.unlearned_model={stages['unlearn']['path']}",
        f"detect.control_model={stages['finetune_control']['path']}",
    )
    checkpoints = runner.run(*detection, "method=none", "probe=forget_data", *given)
    assert cached(checkpoints)["respond_target"]
    assert "detect/forget_data/forget/accuracy" in checkpoints["metrics"]
    assert checkpoints["metrics"].items() <= result["metrics"].items()


@pytest.mark.slow
def test_responses_on_two_ranks_are_those_of_one(runner, detection):
    models = (f"detect.unlearned_model={runner.model_folder}", f"detect.control_model={runner.model_folder}")
    settings = (*detection, "method=none", "probe=spectral", *models)
    one = runner.run(*settings)["stages"]["respond_target"]["path"]
    stage = runner.stages(*settings, root="two")["respond_target"]
    engine = parse("engine=zero1", "engine.ranks=2", "engine.decode_rows=7").engine
    assert not stage.entry.ensure(lambda folder: {"device": run_job(stage.job, folder, engine)})
    one, two = Responses(one, ""), Responses.at(stage.entry.path)
    assert one.texts == two.texts
    for name in one.description["arrays"]:
        np.testing.assert_allclose(one.array(name), two.array(name), atol=1e-2, rtol=2e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("probe=spectral probe.spectral.layers=[2]", "there is no layer 2"),
        ("probe=spectral detect.test_prompts=35", "too few forget prompts: 40 are usable"),
        ("probe=spectral detect.new_tokens=300", "leave no room for a prompt"),
        ("probe=spectral method=none", "a probe needs an unlearned model"),
        ("probe=spectral detect.unlearned_model={other}", "needs method=none"),
        ("probe=spectral method=none detect.unlearned_model={other} detect.control_model={other}", "one architecture"),
        ("probe=forget_data detect.control_model={other}", "different tokenizers"),
    ],
)
def test_what_cannot_be_probed_is_refused_first(runner, detection, tmp_path, overrides, message):
    other = tiny.save(tmp_path / "other", "gpt2")
    vocabulary = json.loads((other / "tokenizer.json").read_text())
    known = vocabulary["model"]["vocab"]
    known["a"], known["b"] = known["b"], known["a"]
    write_json(other / "tokenizer.json", vocabulary)
    assert message in refused(runner, *detection, *overrides.format(other=other).split())
