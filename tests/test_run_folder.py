import json
import os
import sys
from contextlib import nullcontext
from unittest.mock import patch

import pytest

from runner.cache import leases
from runner.cli import main as cli
from runner.results import run_folder

ROWS = [{"question": "Who keeps the lighthouse?", "answer": "Edda Marsh."}]


def write(folder, files, config=None, stages=None):
    run_folder.write(folder, {"stages": stages or {}, "config": config or {}}, {}, files, {}, {})
    return json.loads((folder / "result.json").read_text())


def listing(folder):
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def test_a_reused_folder_shows_only_the_new_run_and_loses_no_reviewed_set(tmp_path):
    (tmp_path / "mine.txt").touch()
    write(tmp_path, {"forget.jsonl": ROWS, "retain.jsonl": ROWS, "any/table.jsonl": ROWS})
    (tmp_path / "forget.jsonl").write_text("reviewed")
    for _ in range(2):
        result = write(tmp_path, {}, {"dataset": {"forget": str(tmp_path / "forget.jsonl")}})
        assert listing(tmp_path) == ["forget.jsonl", "mine.txt", "result.json", "retain.1.jsonl"]
        assert result["files"] == ["forget.jsonl"]
    write(tmp_path, {})
    assert listing(tmp_path) == ["forget.1.jsonl", "mine.txt", "result.json", "retain.1.jsonl"]
    assert (tmp_path / "forget.1.jsonl").read_text() == "reviewed"


def test_the_versions_are_those_of_the_stages(tmp_path):
    stages = {name: {"versions": {"torch": torch, "peft": "0.1"}} for name, torch in [("a", "1.0"), ("b", "2.0")]}
    assert write(tmp_path, {}, stages=stages)["versions"] == {"torch": "1.0, 2.0", "peft": "0.1"}


def test_two_nodes_that_see_no_lock_get_two_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(run_folder, "locked", lambda *_, **__: nullcontext())
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.02)
    folder = run_folder.default(tmp_path / "runs", {})
    with run_folder.claim(folder, {}) as (first, _), run_folder.claim(folder, {}) as (second, _):
        assert folder == first != second


@pytest.mark.parametrize("words", ["-m output_root='~/a'", "-m hydra.sweep.dir='~/a'", "hydra.run.dir='~/a'"])
def test_a_tilde_is_the_home_folder(runner, tmp_path, monkeypatch, words):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    *flags, place = words.split()
    settings = runner.overrides("finetune.epochs=0", "until=finetune", place)
    with patch.object(sys, "argv", ["run.py", *flags, *settings]):
        cli.main()
    assert len(list(tmp_path.glob("home/a/**/result.json"))) == 1
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("shared", ["", "1"])
def test_others_can_read_nothing_unless_the_user_shares_it(runner, tmp_path, monkeypatch, request, shared):
    before = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(before))
    monkeypatch.setenv("UNLEARN_SHARED", shared)
    (existing := tmp_path / "existing").mkdir()
    made = runner.run("finetune.epochs=0", "method=none")["folder"]
    runner.run("finetune.epochs=0", "method=none", f"hydra.run.dir={existing}")
    (entry,) = tmp_path.glob("out/cache/evaluate-*")
    paths = [made, entry.parent, entry, *entry.iterdir(), existing / ".hydra", *existing.rglob("*.json*")]
    assert {bool(path.stat().st_mode & 0o044) for path in paths} == {bool(shared)}
    assert existing.stat().st_mode & 0o777 == 0o755
    assert os.umask(0o022) == 0o022
