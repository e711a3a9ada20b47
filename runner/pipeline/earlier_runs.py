"""The pairs of models that earlier runs probed, for the probes that compare several."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.errors import RunError
from runner.probes.jobs import PROBED
from runner.probes.probe import Pair
from runner.probes.responses import Responses
from runner.report.results import read_runs

STAGES = [f"respond_{role}" for role in PROBED]


def probed_pairs(folder: Path, questioning: str) -> list[Pair]:
    pairs = []
    for run in read_runs([folder.expanduser()]):
        if all(stage in run.result["stages"] for stage in STAGES):
            models = [Responses.at(Path(run.result["stages"][stage]["path"])) for stage in STAGES]
            for model in models:
                if not Path(model.folder).is_dir():
                    raise RunError(f"the responses of {run.path} are no longer in the cache; run it again")
                if model.description["questioning"] != questioning:
                    raise RunError(
                        f"{run.path} used other prompts or another detect.new_tokens, so it cannot be compared"
                    )
            pairs.append(Pair(Path(run.settings["model.path"]).name, run.settings["name"], *models))
    if not pairs:
        raise RunError(f"detect.compare_with: no run under {folder} has probed a pair of models")
    return pairs


def distinct(current: Pair, earlier: Sequence[Pair]) -> tuple[Pair, ...]:
    """One pair for each other model and name. Two copies of one model would be classes that nothing can tell apart."""
    pairs, firsts = {(current.model, current.method): current}, {current.model: current}
    for pair in earlier:
        first = firsts.setdefault(pair.model, pair)
        pairs.setdefault((pair.model, pair.method), replace(pair, original=first.original, control=first.control))
    if earlier and len(pairs) == 1:
        raise RunError("detect.compare_with holds no run with another model or name than this one")
    return tuple(pairs.values())[1:]
