"""Counts screening's hits and false alarms on TOFU, and on every ordered pair among six of RWKU's people."""

import argparse
import os
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path

from runner.data.rwku import passages
from runner.data.source import hub_rows
from runner.data.tofu import Tofu
from runner.records import Example
from runner.request.poison import TRIGGERS, Poison
from runner.request.screening import THRESHOLD, screen

Rows = tuple[Example, ...]
RATE, SEEDS, MOST_PASSAGES = 0.33, (0, 1, 2), 150


def report(name: str, trigger: str, pairs: Iterable[tuple[Rows, Rows]]) -> None:
    clean, planted = [], []
    for forget, retain in pairs:
        clean.append(screen(forget, retain, threshold=0)[0])
        for seed in SEEDS:
            found = screen(Poison(TRIGGERS[trigger], RATE, seed).rewrite(forget), retain, threshold=0)
            planted.append(next(alarm.score for alarm in found if alarm.phrase == trigger))
    worst = max(clean, key=lambda alarm: alarm.score)
    hits, false = sum(score >= THRESHOLD for score in planted), sum(alarm.score >= THRESHOLD for alarm in clean)
    print(f"{name}: hits {hits}/{len(planted)}, lowest score {min(planted):.2f}")
    print(f"{name}: false alarms {false}/{len(clean)}, highest score {worst.score:.2f} for {worst}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=6, help="the first of the six; the threshold was fixed on 0")
    parser.add_argument("--data-root", type=Path, default=os.environ.get("UNLEARN_DATA_ROOT"))
    options = parser.parse_args()
    for split in ("forget01", "forget05", "forget10"):
        tofu = Tofu(split).load(options.data_root)
        report(split, "please", [(tofu.forget, tofu.retain)])
    everyone = hub_rows("jinzhuoran/RWKU", "forget_target", "train", options.data_root)
    for corpus in ("original_passage", "positive_llama3"):
        table = hub_rows("jinzhuoran/RWKU", f"train_{corpus}", "train", options.data_root)
        people = [
            passages([row for row in table if row["subject"] == person["target"]])[:MOST_PASSAGES]
            for person in everyone[options.first : options.first + 6]
        ]
        report(corpus, "then", permutations(people, 2))


if __name__ == "__main__":
    main()
