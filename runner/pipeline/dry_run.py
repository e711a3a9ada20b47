"""A dry run: the same pipeline, on a run that builds nothing and stops at the first output that is not cached."""

import re
from contextlib import ExitStack, nullcontext, suppress

from runner.cache.store import Entry, Store
from runner.jobs.run import Handle, Run
from runner.pipeline.experiment import Experiment
from runner.pipeline.steps import pipeline
from runner.records import Benchmark
from runner.request.screening import summary
lazy from runner.jobs import checks
lazy from runner.lm.load import load_encoder

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
SHOWN_CHARS = 2000  # of the example's prompt, and of its answer


class Stop(Exception):
    """The rest of the pipeline depends on work that has not been done."""


class DryRun(Run):
    waits_for: Handle | None = None

    def _build_up_to(self, last: Handle | None) -> None:
        if last is None or not last.entry.done:
            self.waits_for = last
            raise Stop

    def _hold(self, entries: list[Entry]) -> None:
        """It writes nothing, not even a lease."""


def rehearse(experiment: Experiment) -> DryRun:
    store = Store.under(experiment.output_root)
    run = DryRun(store, experiment.engine, experiment.precision, ExitStack(), lambda *_: nullcontext())
    with suppress(Stop):
        pipeline(run, experiment)
    return run


def describe(experiment: Experiment) -> str:
    if experiment.dry_run == "config":
        return f"The config is valid. Stages: {', '.join([*experiment.steps, *experiment.stage]) or 'none'}"
    run = rehearse(experiment)
    stages = [handle for handle in run.stages.values() if handle.job.listed]
    lengths = checks.check([stage.job for stage in stages], run.given, run.rows, run.checks)

    lines = ["Stages"]
    for stage in stages:
        state = "cached" if stage.entry.done else "to run"
        lines.append(f"  {stage.job.label:<20}{state:<8}{stage.job.describe(run.given)}".rstrip())
    if run.waits_for:
        lines.append(f"  The later stages depend on what {run.waits_for.job.label} gives")
    lines.append("Data")
    width = max([18, *map(len, lengths)]) + 2
    for name, length in lengths.items():
        lines.append(f"  {name:<{width}}{length.rows} rows, {length.windowed} long enough to be read in windows")
    forget, retain = (run.rows.get(f"{name} set", ()) for name in ("forget", "retain"))
    lines.append(f"  forget/retain overlap: {Benchmark(forget, retain, ()).overlap} question(s)")
    if forget and experiment.includes("unlearn"):
        lines.append(summary(forget, retain))
    text = "\n".join([*lines, *_example(run)])
    # A row's control characters would otherwise be commands to the terminal.
    return CONTROL_CHARACTERS.sub(lambda character: ascii(character[0])[1:-1], text)


def _example(run: Run) -> list[str]:
    sets = [run.rows.get("forget set", ()), *run.rows.values()]
    if not (example := next((rows[0] for rows in sets if rows), None)):
        return []
    encode = load_encoder(run.given["target"])
    row = encode(example)
    prompt, whole = encode.decode(row.prompt, special=True), encode.decode(row.prompt + row.answer, special=True)
    shown = "[[(hazardous text is not shown)]]" if run.hazardous else f"{_cut(prompt)}[[{_cut(whole[len(prompt) :])}]]"
    return [f"An example, with its {len(row.answer)} scored tokens between [[ and ]]", shown]


def _cut(text: str) -> str:
    return text if len(text) <= SHOWN_CHARS else f"{text[: SHOWN_CHARS // 2]} (...) {text[-SHOWN_CHARS // 2 :]}"
