"""Everything that the docs and --help tell users to type."""

import argparse
import re
import runpy
import shlex
import subprocess
import sys
from unittest.mock import patch

import pytest

from runner import cache_cli, cli, report_cli
from runner.files import read_jsonl
from tests.runs import ROOT, disagreement

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text() for page in [*PAGES, ROOT / "conf/hydra/help/unlearn.yaml"]).replace("\\\n", " ")


def commands(start):
    """On lines of their own, or between backticks."""
    found = re.findall(rf"(?:^ *(?:srun )?|`)(?:{start}) ([^#`\n]+)", TEXT, re.MULTILINE)
    return sorted({command.strip() for command in found if "..." not in command})


@pytest.fixture
def own_method(tmp_path):
    """The files of docs/extending.md, each under its name."""
    blocks = re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    for name, text in blocks:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return dict(blocks)


@pytest.mark.parametrize("command", [own for own in commands(r"python run\.py|unlearn") if "--help" not in own])
def test_runs_compose(command, tmp_path, capsys, monkeypatch, own_method):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_tasks").mkdir()
    words = [
        word for word in shlex.split(command) if not word.startswith(("hydra/launcher", "hydra.launcher", "dry_run"))
    ]
    with patch.object(sys, "argv", ["run.py", *words, "dry_run=config", f"output_root={tmp_path}"]):
        cli.main()
    assert "The config is valid" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("main", "command"),
    [
        (module.main, own)
        for module, name in ((report_cli, "report"), (cache_cli, "cache"))
        for own in commands(f"unlearn-{name}")
    ],
)
def test_the_other_commands_parse(main, command):
    parse = argparse.ArgumentParser.parse_args

    def only_parse(parser, *_):
        parse(parser, shlex.split(command))
        sys.exit(0)

    with patch.object(argparse.ArgumentParser, "parse_args", only_parse), pytest.raises(SystemExit, match=r"^0$"):
        main()


@pytest.mark.parametrize("command", commands("make"))
def test_make_targets_exist(command):
    assert subprocess.run(["make", "--dry-run", *shlex.split(command)], cwd=ROOT, capture_output=True).returncode == 0


def test_scripts_and_links_exist():
    modules = re.findall(r"python -m (benchmarks\.\w+)", TEXT)
    for name in [*re.findall(r"scripts/\w+\.\w+", TEXT), *(f"{own.replace('.', '/')}.py" for own in modules)]:
        assert (ROOT / name).is_file(), name
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.is_file(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (
                    file,
                    anchor,
                )


def test_the_extending_pages_method_runs(runner, tmp_path, own_method, monkeypatch):
    assert len(own_method["my_losses.py"].splitlines()) <= 30
    monkeypatch.chdir(tmp_path)
    folders = []
    for size in (7, 2):
        settings = runner.overrides(
            "method=capped", "until=unlearn", "method.forget.cap=50", f"engine.micro_batch={size}", root=str(size)
        )
        with patch.object(sys, "argv", ["unlearn", "--config-dir", "my_conf", *settings, "finetune.epochs=0"]):
            runpy.run_path(str(ROOT / "run.py"), run_name="__main__")
        folders += (tmp_path / str(size)).glob("cache/unlearn-*")
    ascent = runner.run("method=gd", "until=unlearn", "finetune.epochs=0")["stages"]["unlearn"]["path"]
    assert max(disagreement(runner.model_folder, ascent, folder) for folder in folders) < 1e-4  # no loss reaches 50
    assert len(read_jsonl(folders[0] / "curves.jsonl")) == 5


def test_help_lists_the_groups_and_shows_examples():
    shown = subprocess.run([sys.executable, "run.py", "--help"], cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r"unlearn \+experiment=quickstart.*\nmethod: altpo, ", shown, re.DOTALL)
