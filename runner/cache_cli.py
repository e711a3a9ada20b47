"""`unlearn-cache`: lists the cache, and removes entries that no running job uses."""

import argparse
import os
import time
from pathlib import Path

from tqdm import tqdm

from runner.report.formats import markdown
from runner.report.tables import Table
from runner.store import Entry, Store

DAY = 24 * 60 * 60


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unlearn-cache", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["list", "prune"], default="list")
    parser.add_argument("--output-root", type=Path, default=os.environ.get("UNLEARN_OUTPUT_ROOT", "outputs"))
    parser.add_argument("--older-than", type=float, metavar="DAYS", help="only entries unused for this long")
    parser.add_argument("--match", metavar="PREFIX", help="only names that start so: 'unlearn', or a whole name")
    options = parser.parse_args(arguments)
    if options.command == "prune" and options.older_than is None and not options.match:
        parser.error("prune deletes trained models, so it needs --older-than or --match; list takes them too")

    entries = [
        entry
        for entry in Store.under(options.output_root).entries()
        if entry.name.startswith(options.match or "")
        and (options.older_than is None or _idle_days(entry) >= options.older_than)
    ]
    rows, total = [], 0
    for entry in entries:
        size, idle, state = entry.size, _idle_days(entry), "complete" if entry.done else "unfinished"
        if options.command == "prune":
            state = "removed" if entry.remove() else "kept: in use"
        total += 0 if state == "kept: in use" else size
        rows.append([entry.name, tqdm.format_sizeof(size, "B"), f"{idle:.1f}", state])
    print(markdown(Table(["entry", "size", "days unused", "state"], rows)))
    print(f"{'Freed' if options.command == 'prune' else 'Total'}: {tqdm.format_sizeof(total, 'B')}")


def _idle_days(entry: Entry) -> float:
    return max(0.0, time.time() - entry.last_used) / DAY
