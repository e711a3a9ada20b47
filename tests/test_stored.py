"""tests/stored was written by the first release. Never rewrite it: add another folder for a new format."""

import json
from pathlib import Path

import pytest

from runner.cli import report as report_cli
from runner.core.files import read_jsonl
from runner.retrieval.index import open_index, scan
from runner.retrieval.ranking import rank

STORED = Path(__file__).parent / "stored/format1"


def test_a_stored_run_opens_whole(tmp_path):
    report_cli.main([str(STORED / "run"), "-o", str(tmp_path), "--examples", "1"])
    stored, (read,) = (json.loads(path.read_text()) for path in (STORED / "run/result.json", tmp_path / "summary.json"))
    assert read == stored | {"path": str(STORED / "run")}
    assert all(name in (tmp_path / "metrics.csv").read_text() for name in stored["metrics"])
    page = (tmp_path / "report.html").read_text()
    assert read_jsonl(STORED / "run/examples/unlearned/forget.jsonl")[0]["question"] in page
    assert page.count("<img ") == 3


def test_a_stored_index_gives_the_stored_ranking():
    ranked = rank(scan(open_index(STORED / "index"), open_index(STORED / "index_queries")))
    stored = read_jsonl(STORED / "run/forget.jsonl")
    assert ranked[: len(stored)] == [(row["row"], pytest.approx(row["score"], abs=1e-5)) for row in stored]
