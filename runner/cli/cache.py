"""`unlearn-cache`: lists the cache, and removes entries that no result names and no running job uses."""

import argparse
import os
import sys
import time
from pathlib import Path

from tqdm import tqdm

from runner.cache.kept_results import named_entries
from runner.cache.manifest import MANIFEST
from runner.cache.store import Entry, Store
from runner.errors import one_line
from runner.results.formats import markdown
from runner.results.run_folder import RESULT
from runner.results.tables import Table

DAY = 24 * 60 * 60


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unlearn-cache", description=__doc__)
    parser.add_argument("command", nargs="?", choices=["list", "prune"], default="list")
    parser.add_argument("--output-root", type=Path, default=os.environ.get("UNLEARN_OUTPUT_ROOT", "outputs"))
    parser.add_argument("--older-than", type=float, metavar="DAYS", help="only entries unused for this long")
    parser.add_argument(
        "--match",
        metavar="PREFIX",
        help="only names that start so: 'unlearn', or a whole name. These go even if a result names them",
    )
    options = parser.parse_args(arguments)
    if options.command == "prune" and options.older_than is None and not options.match:
        parser.error("prune deletes trained models, so it needs --older-than or --match; list takes them too")
    try:
        _show(Store.under(options.output_root), options.match or "", options.older_than, options.command == "prune")
    except OSError as error:
        sys.exit(f"error: {one_line(error)}")


def _show(store: Store, prefix: str, days: float | None, prune: bool) -> None:
    named = set() if prefix else named_entries(store, RESULT)
    rows, total = [], 0
    for entry in store.entries():
        idle = max(0.0, time.time() - entry.last_used) / DAY
        if not entry.name.startswith(prefix) or idle < (days or 0):
            continue
        size, kept = entry.size, "in use" if entry.busy else "a result names it" if entry.name in named else ""
        if prune and not kept and not entry.remove():
            kept = "in use"
        state = [_state(entry)] if not prune else [] if kept else ["removed"]
        total += 0 if prune and kept else size
        state += [f"kept: {kept}"] if kept else []
        rows.append([entry.name, tqdm.format_sizeof(size, "B"), f"{idle:.1f}", ", ".join(state)])
    print(markdown(Table(["entry", "size", "days unused", "state"], rows)))
    print(f"{'Freed' if prune else 'Total'}: {tqdm.format_sizeof(total, 'B')}")


def _state(entry: Entry) -> str:
    if not entry.path.exists():
        return "unfinished"
    if not (entry.path / MANIFEST).exists():
        return "no manifest"
    return "complete" if entry.done else "damaged"
