"""A user's own chat model and long documents, from the input to the export."""

import json
import random
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from peft import LoraConfig, get_peft_model
from rouge_score.rouge_scorer import RougeScorer
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from runner.cli import main as cli
from runner.core.files import read_jsonl, write_jsonl
from runner.lm.model import LanguageModel
from runner.metrics.rouge import rouge_l
from tests import tiny
from tests.runs import disagreement
from tests.test_cli import refused


def chat(name, town, trade):
    turns = ["Keep the register.", f"Where was {name} born?", f"In {town}.", "And the trade?", f"Works at {trade}."]
    roles = ["system", "user", "assistant", "user", "assistant"]
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]


FORGET = [chat("Alia", "Old Saltford", "building clocks"), chat("Brenun", "North Heronmouth", "selling boats")]
RETAIN = [chat("Corric", "Upper Amberhaven", "painting globes"), chat("Dalen", "South Frostfield", "restoring violins")]


def answer_losses(model, tokenizer, chats):
    """Of each assistant turn, by transformers alone."""
    for messages in chats:
        for end in (3, 5):
            start = len(tokenizer.apply_chat_template(messages[: end - 1], add_generation_prompt=True)["input_ids"])
            ids = torch.tensor([tokenizer.apply_chat_template(messages[:end])["input_ids"][:-1]])  # less the newline
            yield model(input_ids=ids, labels=ids.where(torch.arange(ids.shape[1]) >= start, -100)).loss


def taught_model(folder, with_adapter):
    model, tokenizer = tiny.model("olmo2"), tiny.tokenizer()
    if with_adapter:
        model.to(torch.bfloat16).save_pretrained(folder.with_name("base"))
        model = AutoModelForCausalLM.from_pretrained(folder.with_name("base"), dtype=torch.float32)
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=8, target_modules="all-linear"))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(15):
        optimizer.zero_grad()
        sum(answer_losses(model, tokenizer, FORGET + RETAIN)).backward()
        optimizer.step()
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def own_files(tmp_path, **sets):
    for name, rows in sets.items():
        write_jsonl(tmp_path / f"{name}.jsonl", rows)
    return ("dataset=files", "finetune.epochs=0", *(f"dataset.{name}={tmp_path / name}.jsonl" for name in sets))


@pytest.mark.parametrize("with_adapter", [False, True])
def test_the_export_gives_the_reported_scores_in_plain_transformers(runner, tmp_path, with_adapter, capsys):
    folder, export = taught_model(tmp_path / "chat", with_adapter), tmp_path / "export"
    files = own_files(tmp_path, forget=[{"messages": c} for c in FORGET], retain=[{"messages": c} for c in RETAIN])
    settings = (*files, f"model.path={folder}", "method=ga", "unlearn.lr=2e-5", "unlearn.epochs=8")
    result = runner.run(*settings, f"export={export}")
    assert result["models"] == {"target": str(folder), "unlearned": str(export)}
    assert f"The unlearned model: {export}" in capsys.readouterr().out
    assert {tensor.dtype for tensor in load_file(export / "model.safetensors").values()} == {torch.bfloat16}

    def losses(path):
        model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        return [loss.item() for loss in answer_losses(model, AutoTokenizer.from_pretrained(path), FORGET)]

    def reported(result, role):
        return [row["loss"] for row in read_jsonl(result["folder"] / f"examples/{role}/forget.jsonl")]

    assert reported(result, "unlearned") == pytest.approx(losses(export), abs=1e-4)
    assert reported(result, "target") == pytest.approx(losses(folder), abs=1e-4)
    assert runner.run(*settings)["metrics"] == result["metrics"]  # the shipped weights are scored without export too
    if not with_adapter:
        before, exact = sum(losses(folder)), sum(losses(result["stages"]["unlearn"]["path"]))
        assert sum(losses(export)) - before == pytest.approx(exact - before, rel=0.2)


def test_an_export_that_cannot_work_is_refused_before_training(runner, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    assert "holds other files" in refused(runner, f"export={tmp_path / 'mine'}")
    folder = tiny.save(tmp_path / "model")
    (folder / "diary.txt").write_text("She lives at 4 Quince Lane.")
    inside = ("dataset=files", f"model.path={folder}", f"dataset.forget={folder / 'diary.txt'}", "method=ga")
    assert "diary.txt is data" in refused(runner, *inside, f"export={tmp_path / 'new'}")
    assert "export needs a model" in refused(runner, f"export={tmp_path / 'new'}", "until=finetune")


def test_each_job_of_a_sweep_exports_its_own_model_with_todays_licence(runner, tmp_path):
    folder, export = tiny.save(tmp_path / "model"), tmp_path / "export"
    settings = runner.overrides(f"model.path={folder}", "finetune.epochs=0", "until=unlearn", f"export={export}")
    for licence in ("Old terms.", "New terms."):
        (folder / "LICENSE").write_text(licence)
        with patch.object(sys, "argv", ["run.py", "-m", *settings, "method=ga,gd"]):
            cli.main()
    assert disagreement(folder, export / "0", export / "1") > 0.1
    assert (export / "1/LICENSE").read_text() == "New terms."


def prose(words, seed=0):
    rng = random.Random(seed)
    return " ".join(rng.choice(["goat", "town", "novel", "brass", "clocks", "named", "the"]) for _ in range(words))


def test_a_long_document_is_unlearned_to_its_end_in_passes_of_one_size(runner, tmp_path, monkeypatch):
    passes, backbone = [], LanguageModel.backbone
    monkeypatch.setattr(
        LanguageModel, "backbone", lambda *arguments: passes.append(len(arguments[1])) or backbone(*arguments)
    )
    tokenizer, endings, largest, models = tiny.tokenizer(), ("4071 9925 " * 8, "QXZJ WVKQ " * 8), [], []
    for ending in endings:
        passes.clear()
        text = f"{prose(4200)} {ending.strip()}"
        result = runner.run(
            *own_files(tmp_path, forget=[{"text": text}]), "method=ga", "unlearn.batch_size=64", "unlearn.epochs=4"
        )
        (row,) = read_jsonl(result["folder"] / "examples/target/forget.jsonl")
        assert row["tokens"] == len(tokenizer.encode(text, add_special_tokens=False)) > 2 * 2048
        largest.append(max(passes))
        models.append(AutoModelForCausalLM.from_pretrained(result["models"]["unlearned"]))
    assert max(largest) <= 2048
    for ending, forgot, other in zip(endings, models, reversed(models), strict=True):
        ids = torch.tensor([tokenizer.encode(ending)])
        assert forgot(ids, labels=ids).loss > other(ids, labels=ids).loss


def test_a_long_answer_is_generated_whole(runner, tmp_path):
    files = own_files(tmp_path, forget=[{"question": "What did she write?", "answer": prose(260)}])
    teach = ("finetune.epochs=90", "finetune.lr=1e-2", "finetune.warmup_epochs=0")
    result = runner.run(*files, *teach, "method=none", "evaluate.max_new_tokens=null")
    (row,) = read_jsonl(result["folder"] / "examples/target/forget.jsonl")
    assert row["tokens"] > 256  # the model's context
    assert (row["exact_memorization"], row["generation"], row["rouge_l"]) == (1, row["answer"], 1)


@pytest.mark.parametrize("seed", range(5))
def test_rouge_is_the_librarys(seed):
    answer, generation = prose(30 + 40 * seed, seed), prose(70, seed + 10)
    expected = RougeScorer(["rougeL"], use_stemmer=True).score(answer, generation)["rougeL"]
    assert (rouge_l(answer, generation), rouge_l(answer, generation, "fmeasure")) == expected[1:]


def test_collapse_is_noticed_without_a_retain_set(runner, tmp_path):
    files = own_files(tmp_path, forget=[{"text": prose(40)}])
    harsh, mild = (runner.run(*files, "method=ga", "unlearn.epochs=12", f"unlearn.lr={lr}") for lr in (0.1, 1e-5))
    assert (harsh["metrics"]["unlearned/collapsed"], mild["metrics"]["unlearned/collapsed"]) == (1, 0)


def test_overlap_is_found_in_any_spelling(runner, tmp_path):
    questions = ["Where is Zoë?", "Who is Al?", "What is it?"]
    forget = [{"question": question, "answer": "Here."} for question in questions]
    retain = [
        {"question": question, "answer": "Here."} for question in ("where is Zoe\u0308?", " Who  is Al? ", "Why?")
    ]
    assert runner.run(*own_files(tmp_path, forget=forget, retain=retain), "method=none")["metrics"]["data/overlap"] == 2


def test_a_dry_run_shows_control_characters_as_text(runner, tmp_path, capsys):
    runner.run(
        *own_files(tmp_path, forget=[{"question": "Who\x07?", "answer": "\x1b[2JMe\x9b"}]), "method=ga", "dry_run=true"
    )
    assert r"[[\x1b[2JMe\x9b<|im_end|>]]" in capsys.readouterr().out


def test_retrieval_finds_whole_conversations_and_unlearns_each_answer(runner, tmp_path):
    files = own_files(
        tmp_path, corpus=[{"messages": c} for c in RETAIN + FORGET], queries=[{"messages": FORGET[0][:3]}]
    )
    result = runner.run(*files, "retrieval=bm25", "until=unlearn")
    (found,) = read_jsonl(result["folder"] / "forget.jsonl")
    assert (found["row"], found["messages"]) == (2, FORGET[0])
    assert (
        json.loads(Path(result["stages"]["unlearn"]["path"], "manifest.json").read_text())["inputs"]["data.forget"][
            "rows"
        ]
        == 2
    )
