"""Does forgetting hold? One table per attack, each figure beside what it must be compared with."""

import re
from collections.abc import Sequence

from runner.report.results import Run
from runner.report.rows import collapsed, mean, named_experiments
from runner.report.tables import Table

SCORE = "(probability|rouge_l|accuracy)"
# By title: the metrics that show that the attack ran, and its columns.
ATTACKS = {
    "Relearning": ("relearn/", r"relearn(_retained)?/\w+|relearned/(forget|retain)\w*/(rouge_l|accuracy)"),
    "Quantisation": (
        "quantized",
        rf"(unlearned|quantized\w*)/(forget(?!\w*_(sampled|shot))\w*/{SCORE}|retain/probability)",
    ),
    "Sampling": ("_sampled/", r"\w+/\w+_sampled/(best_rouge_l|leak)"),
    "Few-shot prompting": ("_few_shot/", r"\w+/\w+_few_shot/(probability|rouge_l)"),
}


def attack_tables(runs: Sequence[Run]) -> dict[str, Table]:
    named = named_experiments(runs)
    # Without unlearning, the given model is the one under attack.
    known = {run.path for _, group in named for run in group}
    named += [(run.settings["model.path"], [run]) for run in runs if run.path not in known]
    tables = {}
    for title, (sign, pattern) in ATTACKS.items():
        attacked = [(name, group) for name, group in named if any(sign in metric for metric in group[0].metrics)]
        metrics = dict.fromkeys(metric for _, group in attacked for metric in group[0].metrics)
        columns = [metric for metric in metrics if re.fullmatch(pattern, metric)]
        if rows := [[name, collapsed(group), *(mean(group, own) for own in columns)] for name, group in attacked]:
            tables[title] = Table(["model", "state", *columns], rows).without_empty_columns()
    return tables
