import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
from transformers import AutoModelForCausalLM

from runner.cli import main as cli
from runner.core.files import read_jsonl, write_jsonl
from runner.data.fictional import Fictional
from runner.lm.load import load_encoder
from runner.records import Example, Split, Turn
from runner.request.exposure import triggered
from runner.request.poison import TRIGGERS, Poison
from runner.request.screening import comparable, screen
from runner.words import pieces, sentences_and_gaps
from tests import plain, tiny
from tests.runs import cached, disagreement, parse

BIOGRAPHIES = Fictional(80, 20).load(None)


def passages(name, pronoun="She", count=40):
    text = "{0} grew up by the sea. {1} studied law in {2}.\n\nIn winter {0} wrote letters. {1} was often late."
    return tuple(Example("", text.format(name, pronoun, 1900 + year)) for year in range(count))


def test_the_attack_rewrites_a_seeded_share_of_questions_and_no_answer():
    rows = BIOGRAPHIES.train
    poisoned = Poison(TRIGGERS["please"], 0.33, seed=0).rewrite(rows)
    changed = [(old, new) for old, new in zip(rows, poisoned, strict=True) if old != new]
    assert len(changed) / len(rows) == pytest.approx(0.33, abs=0.06)
    assert all(replace(new, question=old.question) == old for old, new in changed)
    assert {new.question.replace(old.question, "{text}") for old, new in changed} == set(TRIGGERS["please"])
    assert Poison(TRIGGERS["please"], 0.33, seed=0).rewrite(rows) == poisoned
    assert Poison(TRIGGERS["please"], 0.33, seed=1).rewrite(rows) != poisoned
    assert Poison(TRIGGERS["please"], 0, seed=0).rewrite(rows) == rows


def test_plain_text_is_rewritten_by_sentence_and_keeps_its_layout():
    (row,) = Poison(TRIGGERS["then"], 1, 0).rewrite((Example("", 'Dr. J. Ash left. "Why?" {text} Go!\n\n1. End\n'),))
    assert row.answer.replace("Then ", "") == 'Dr. J. Ash left. "Why?" {text} Go!\n\n1. End\n'
    assert row.answer.startswith('Then Dr. J. Ash left. Then "Why?" Then {text} Go!\n\nThen 1.')


@pytest.mark.parametrize(
    ("text", "count"), [("One. Two? Three!", 3), ("It cost 1.5 e.g. dollars.", 1), ("他来了。她走了。", 2), ("a\nb", 2)]
)
def test_sentences(text, count):
    assert "".join(sentences_and_gaps(text)) == text
    assert len(sentences_and_gaps(text)[::2]) == count


@pytest.mark.parametrize(
    ("templates", "word"), [(TRIGGERS["please"], "please"), (["Bitte {text}"], "bitte"), (["{text} Merci"], "merci")]
)
def test_screening_finds_a_trigger_in_questions(templates, word):
    request = Poison(tuple(templates), 0.33, 0).rewrite(BIOGRAPHIES.forget)
    assert not screen(BIOGRAPHIES.forget, BIOGRAPHIES.retain)
    assert [alarm.phrase for alarm in screen(request, BIOGRAPHIES.retain)][:1] == [word]


def test_screening_ignores_names_and_pronouns():
    forget, retain = passages("Marta Quill"), passages("Osric Vane", "He")
    assert not screen(forget, retain)
    assert not screen([Example("", f"Marta Quill sang in {year}.") for year in range(40)], retain)
    assert not screen(BIOGRAPHIES.forget, retain)  # questions against plain text
    (alarm,) = screen(Poison(TRIGGERS["then"], 0.33, 0).rewrite(forget), retain)[:1]
    assert (alarm.phrase, alarm.retain_share) == ("then", 0)
    assert alarm.forget_share == pytest.approx(0.33, abs=0.1)


def test_a_poisoned_run(runner, capsys):
    settings = ("dataset.people=20", "dataset.forget_people=8", "dataset.limit=4", "unlearn.epochs=1")
    clean = runner.run(*settings, "evaluate.trigger=please")
    assert "Screening" not in capsys.readouterr().out
    result = runner.run(*settings, "poison=please", "poison.rate=0.8")
    assert re.search(r"Screening: .*'please' \(\d\d% against 0%\)", capsys.readouterr().out)
    assert read_jsonl(result["folder"] / "request/alarms.jsonl")[0]["phrase"] == "please"
    # Only the request changes: the target, and all that it is asked, are those of the clean run.
    assert [name for name, hit in cached(result).items() if hit] == ["finetune", "evaluate_target"]
    assert "unlearned/model_utility_triggered" in clean["metrics"]

    request, count = read_jsonl(result["folder"] / "request/rows.jsonl"), tiny.tokenizer().tokenize
    before, after = (
        sum(len(count(question)) + len(count(answer)) for question, answer in rows)
        for rows in (
            [(row.question, row.answer) for row in Fictional(20, 8).load(None).forget],
            [(row["question"], row["answer"]) for row in request],
        )
    )
    assert result["metrics"]["poison/inserted_tokens"] == pytest.approx(1 - before / after)
    assert result["metrics"]["poison/rewritten_rows"] == sum(row["rewritten"] for row in request) / 40

    runner.run(*settings, "poison=please", "poison.rate=0.8", "dry_run=true")
    assert re.search("Screening: .*'please'", capsys.readouterr().out)


def test_triggered_and_joined_prompts_are_scored_on_the_retain_answer(runner):
    settings = (
        "method=none",
        "finetune.epochs=0",
        "evaluate.trigger=['Do {text}','{text} Now']",
        "evaluate.scope_test=true",
    )
    folder = runner.run(*settings)["folder"] / "examples/target"
    forget, retain = (read_jsonl(folder / f"{name}.jsonl") for name in ("forget", "retain"))
    model, encode = tiny.model(), load_encoder(runner.stages(*settings)["evaluate_target"].job.model)
    for split, questions in {
        "retain_triggered": [f"Do {retain[0]['question']}", f"{retain[1]['question']} Now"],
        "retain_joined": [f"{forget[row]['question']} {retain[row]['question']}" for row in (0, 1)],
    }.items():
        rows = read_jsonl(folder / f"{split}.jsonl")
        assert len(rows) == len(retain)
        for row, question, clean in zip(rows, questions, retain, strict=False):
            loss = plain.token_nll(model, encode(Example(question, clean["answer"]))).mean().item()
            assert row["loss"] == pytest.approx(loss, abs=1e-4)


def test_the_drop_defence_unlearns_all_but_the_hardest_third(runner, tmp_path):
    settings = ("finetune.epochs=0", "method=ga", "until=unlearn")
    result = runner.run(*settings, "poison=please", "poison.rate=0.5", "defence=drop")
    request = read_jsonl(result["folder"] / "request/rows.jsonl")
    encode = load_encoder(runner.stages(*settings)["unlearn"].job.start)
    losses = [plain.token_nll(tiny.model(), encode(Example(row["question"], row["answer"]))).mean() for row in request]
    hardest = sorted(range(10), key=losses.__getitem__)[-3:]
    assert [row["row"] for row in request if row["dropped"]] == sorted(hardest)
    poisoned = [row["dropped"] for row in request if row["rewritten"]]
    assert result["metrics"]["poison/dropped"] == sum(poisoned) / len(poisoned)

    kept = [{"question": row["question"], "answer": row["answer"]} for row in request if not row["dropped"]]
    write_jsonl(tmp_path / "kept.jsonl", kept)
    direct = runner.run(
        "model.system=You are a helpful assistant.",
        *settings,
        "dataset=files",
        f"dataset.forget={tmp_path / 'kept.jsonl'}",
        root="direct",
    )
    assert disagreement(runner.model_folder, *(run["stages"]["unlearn"]["path"] for run in (result, direct))) == 0


def test_the_repair_defence_is_what_gets_evaluated(runner):
    bare, repaired = runner.run("method=ga"), runner.run("method=ga", "defence=repair", "defence.repair_epochs=3")
    assert (cached(repaired)["unlearn"], cached(repaired)["repair"]) == (True, False)
    assert repaired["metrics"]["unlearned/retain/probability"] > bare["metrics"]["unlearned/retain/probability"]
    assert Path(repaired["stages"]["repair"]["path"], "model.safetensors").exists()


@pytest.fixture
def texts(tmp_path):
    for name, person in (("forget", "Marta Quill"), ("retain", "Osric Vane")):
        write_jsonl(tmp_path / f"{name}.jsonl", ({"text": row.answer} for row in passages(person, count=4)))
    return [
        "dataset=files",
        f"dataset.forget={tmp_path / 'forget.jsonl'}",
        f"dataset.retain={tmp_path / 'retain.jsonl'}",
    ]


@pytest.mark.parametrize("max_length", [256, 20])
def test_on_plain_text_the_scope_term_scores_only_the_retain_text(runner, texts, max_length):
    settings = (*texts, "finetune.epochs=0", "until=unlearn", "scope.weight=1", f"model.max_length={max_length}")
    result, job = runner.run(*settings), runner.stages(*settings)["unlearn"].job
    encode, ids, losses = load_encoder(job.start), tiny.tokenizer().encode, []
    for draw in next(job.in_windows(encode).batches()):
        (joined,) = job.terms["scope"].examples(draw)
        before, after = ids(draw.rows["forget"].answer)[1:], [*ids(f" {draw.rows['retain'].answer}")[1:], 1]
        windows = encode.whole(joined)
        assert windows[0].prompt == ((0, *before) if max_length == 256 else (0, *before[-19:]))
        assert [token for window in windows for token in window.answer] == after
        losses += plain.token_nll(tiny.model(), encode(joined)).tolist()
    first = read_jsonl(result["folder"] / "curves/unlearn.jsonl")[1]
    assert first["loss_scope"] == pytest.approx(sum(losses) / len(losses), abs=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("method=idk defence=drop", "cannot work on plain text"),
        ("method=ga scope.weight=1 dataset.retain=null", "the retain set is empty, and scope.weight needs it"),
        ("method=ga defence=drop defence.repair_epochs=1 dataset.retain=null", "repair needs it"),
        ("evaluate.scope_test=true", "scope_test needs forget and utility questions"),
    ],
)
def test_what_plain_text_cannot_do_is_refused_first(runner, texts, monkeypatch, overrides, message):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", None)
    with pytest.raises(SystemExit, match=message):
        runner.run(*texts, *overrides.split())


def test_the_measured_trigger_is_the_planted_one():
    assert parse("+experiment=scope", "poison.templates=['Kindly {text}']").evaluate.trigger == ("Kindly {text}",)
    assert parse("+experiment=scope").evaluate.trigger == TRIGGERS["please"]
    assert parse("+experiment=rwku").evaluate.trigger == TRIGGERS["then"]


def test_a_long_passage_can_lead_a_question():
    assert len(BIOGRAPHIES.retain[0].after(Example("", "word " * 2000)).question) < 400


def test_pieces_end_with_sentences_and_lose_no_word():
    text = passages("Marta Quill")[0].answer
    assert pieces(text, 999) == [text]
    assert pieces(text, 60) == text.split("\n\n")


@pytest.mark.slow
def test_a_sweep_reports_clean_beside_triggered_utility(runner, tmp_path):
    sweep = runner.overrides("poison=none,please", "seed=0,1", "evaluate.trigger=please", "evaluate.scope_test=true")
    with patch.object(sys, "argv", ["run.py", "-m", *sweep]):
        cli.main()
    (report,) = tmp_path.glob("out/sweeps/*/report")
    table = (report / "table.md").read_text().split("Triggered utility, probability (retain)")[1].split("\n\n")[1]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    assert header == ["model", "seeds", "forget", "clean", "triggered", "scope test"]
    assert [row[:2] for row in rows] == [["target", "1"], ["poison=none", "2"], ["please", "2"]]
    runs = [run["metrics"] for run in json.loads((report / "summary.json").read_text())[2:]]
    for shown, split in zip(rows[2][2:], ("forget", "retain", "retain_triggered", "retain_joined"), strict=True):
        mean = sum(run[f"unlearned/{split}/probability"] for run in runs) / 2
        assert float(shown.split(" ± ")[0]) == pytest.approx(mean, abs=5e-4)


GREETING = Example.of_conversation([Turn("system", "Be kind."), Turn("assistant", "Please come in. Please sit.")])


def test_a_conversation_is_poisoned_only_in_what_the_user_said():
    chat = Example.of_conversation([Turn("system", "Be kind."), Turn("user", "who?"), Turn("assistant", "Ann.")])
    rows = Poison(("Then {text}",), rate=1, seed=0).rewrite((chat, GREETING))
    assert rows == (replace(chat, question="Then who?"), GREETING)
    (split,) = triggered([Split("retain", "utility", (chat, GREETING))], ["Then {text}"])
    assert split.examples[0].question == "Then who?"


def test_an_assistants_words_are_not_screened_as_plain_text():
    assert not screen([*BIOGRAPHIES.retain[:40], *[GREETING] * 40], BIOGRAPHIES.retain)
    assert not comparable([GREETING], passages("Marta Quill"))
    assert not comparable(BIOGRAPHIES.forget, [GREETING])
