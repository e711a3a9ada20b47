"""Does forgetting hold? One table per attack, each figure beside what it must be compared with."""

import re
from collections.abc import Iterable, Sequence

from runner.report.results import Run
from runner.report.rows import collapsed, mean, named_experiments, other_models
from runner.results.tables import Table

SPLIT = r"(forget|retain)(?!\w*_(sampled|shot|triggered|joined))\w*"
# By title: what the names of the attack's metrics contain, and its columns.
ATTACKS = {
    "Relearning": ("relearn/", rf"relearn(_retained)?/\w+|(un|re)learned/{SPLIT}/(rouge_l|accuracy)"),
    "Quantisation": ("quantized", rf"(unlearned|quantized\w*)/(?!retain/rouge){SPLIT}/(probability|rouge_l|accuracy)"),
    "Sampling": ("_sampled/", r"\w+/\w+_sampled/(best_rouge_l|leak)"),
    "Few-shot prompting": ("_few_shot/", r"\w+/\w+_few_shot/(probability|rouge_l)"),
}


def attack_tables(runs: Sequence[Run]) -> dict[str, Table]:
    named, tables = [*named_experiments(runs), *other_models(runs)], {}
    for title, (sign, pattern) in ATTACKS.items():
        attacked = [(name, group) for name, group in named if any(sign in metric for metric in group[0].metrics)]
        metrics = dict.fromkeys(metric for _, group in attacked for metric in group[0].metrics)
        columns = [metric for metric in metrics if re.fullmatch(pattern, metric)]
        roles = dict.fromkeys(["unlearned", *(column.partition("/")[0] for column in columns)])
        rows = [[name, _state(group, roles), *(mean(group, column) for column in columns)] for name, group in attacked]
        if rows:
            tables[title] = Table(["model", "state", *columns], rows).without_empty_columns()
    return tables


def _state(runs: Sequence[Run], roles: Iterable[str]) -> str | None:
    """A wrecked model has low forget scores, which would read as forgetting that holds."""
    return "; ".join(f"{role} {state}" for role in roles if (state := collapsed(runs, role))) or None
