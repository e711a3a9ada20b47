"""A few steps of every method, against the curves that an earlier release recorded for the same commands.

A failure means that a loss, the order of the batches or the optimizer has changed, and with it users' results.
"""

import json
from pathlib import Path

import pytest

from tests.runs import METHODS, Runner

CURVES = json.loads((Path(__file__).parent / "stored/loss_curves.json").read_text())


@pytest.fixture(scope="module")
def runner(tmp_path_factory, model_folder):
    """One for all commands, so that they share the fine-tuned target."""
    return Runner(tmp_path_factory.mktemp("curves"), model_folder)


def test_every_method_has_a_stored_curve():
    """tests/test_rules.py holds sharpness-aware NPO to a plain loop."""
    assert {f"method={method}" for method in METHODS if method != "npo_sam"} <= {
        word for command in CURVES for word in command.split()
    }


@pytest.mark.parametrize("command", CURVES)
def test_training_follows_the_stored_curve(runner, command):
    folder = runner.run(*command.split())["folder"] / "curves"
    assert {file.stem for file in folder.glob("*.jsonl")} == {"finetune", *CURVES[command]}
    for stage, stored in CURVES[command].items():
        points = [json.loads(line) for line in (folder / f"{stage}.jsonl").read_text().splitlines()]
        assert len(points) == len(stored)
        for point, expected in zip(points, stored, strict=True):
            assert {name: point[name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-6), stage
