"""report.html, from a real run."""

import json
import re
import shutil
import subprocess

import pytest

from runner.cli import report as report_cli
from runner.results.formats import cell
from tests.runs import Runner

MARKUP = "<img src=x onerror=document.title='hacked'><b>"


@pytest.fixture(scope="module")
def run(tmp_path_factory, model_folder):
    runner = Runner(tmp_path_factory.mktemp("page"), model_folder)
    for name in ("forget", "retain"):
        rows = [{"question": f"Who is {name} {number}?", "answer": f"secret {MARKUP}"} for number in range(4)]
        (runner.folder / f"{name}.json").write_text(json.dumps(rows))
    files = [f"dataset.{name}={runner.folder / name}.json" for name in ("forget", "retain")]
    return runner.run("dataset=files", *files, "attack=[relearn,quantize]", "finetune.epochs=0", "poison=please")


def page(run, folder, *options):
    report_cli.main([str(run["folder"]), "-o", str(folder), *options])
    return folder / "report.html"


def test_the_page_answers_its_questions_and_holds_no_example_unless_asked(run, tmp_path):
    text = page(run, tmp_path).read_text()
    for name in ("unlearned/forget/probability", "relearn/after", "quantized/forget/probability"):
        assert f"<td>{cell(run['metrics'][name])}</td>" in text
    for part in (
        "Triggered utility",
        run["stages"]["unlearn"]["path"],
        run["versions"]["data"],
        run["versions"]["torch"],
    ):
        assert part in text
    assert not any("secret" in file.read_text(errors="ignore") for file in tmp_path.iterdir())
    assert {link[:5] for link in re.findall(r'src="([^"]+)', text)} == {"data:"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.slow
def test_a_browser_shows_markup_in_an_answer_as_text(run, tmp_path):
    command = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom"]
    address = page(run, tmp_path, "--examples", "2").as_uri()
    shown = subprocess.run([*command, address], capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Unlearning report</title>" in shown
    assert "secret &lt;img src=x" in shown
    assert (shown.count("<img "), shown.count("<h2 "), shown.count("<b>")) == (3, 7, 0)
