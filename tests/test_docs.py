"""Everything that the docs and --help tell users to type."""

import argparse
import re
import shlex
import subprocess
import sys
from unittest.mock import patch

import pytest

from runner import run
from runner.cli import cache as cache_cli
from runner.cli import main as cli
from runner.cli import report as report_cli
from tests.runs import ROOT, cached, disagreement, read_result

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
@pytest.mark.slow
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


@pytest.fixture
def extended(runner, tmp_path, own_method, monkeypatch):
    """Runs with the files of docs/extending.md in the working folder."""
    assert all(len(text.splitlines()) <= 40 for text in own_method.values())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda *settings, root="out": run(
        *runner.overrides("finetune.epochs=0", *settings, root=root), "--config-dir", "my_conf"
    )
    for name in own_method:
        sys.modules.pop(name.removesuffix(".py"), None)


def test_the_manuals_loss_term(runner, extended):
    settings = ("method=capped", "until=unlearn", "method.forget.cap=50")  # no loss reaches 50
    capped = [extended(*settings, f"engine.micro_batch={size}", root=str(size)).models["unlearned"] for size in (7, 2)]
    ascent = extended("method=gd", "until=unlearn").models["unlearned"]
    assert max(disagreement(runner.model_folder, ascent, folder) for folder in capped) < 1e-4


def test_the_manuals_method_of_two_stages(extended):
    ascent = extended("method=ga")
    both = extended("method=two_stages", "method.recovery=1e-2")
    stages = cached(read_result(both.folder))
    assert (stages["unlearn"], stages["recover"]) == (True, False)
    assert both.metrics["unlearned/retain/probability"] > 1.2 * ascent.metrics["unlearned/retain/probability"]


def test_the_manuals_update_rule(runner, extended):
    projected, plain = (extended(f"method={name}", "until=unlearn").models["unlearned"] for name in ("projected", "gd"))
    assert 0.05 < disagreement(runner.model_folder, plain, projected) < 1


def test_the_manuals_weight_edit_and_stage(extended):
    metrics = extended("method=one_step", "stage=distance").metrics
    assert metrics["unlearned/distance"] == pytest.approx(0.5, rel=1e-4)
    assert metrics["unlearned/forget/probability"] < metrics["target/forget/probability"]
    again = extended("method=one_step", "stage=distance")
    assert (again.metrics, all(cached(read_result(again.folder)).values())) == (metrics, True)


def test_help_lists_the_groups_and_shows_examples():
    shown = subprocess.run([sys.executable, "run.py", "--help"], cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r"unlearn \+experiment=quickstart.*\nmethod: altpo, ", shown, re.DOTALL)
