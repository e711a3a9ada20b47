"""Names that tell runs apart: Hydra's group choices first, settings only where those are not enough."""

from collections.abc import Collection, Mapping, Sequence

from runner.report.results import Run, grouped

GROUPS = ("dataset", "model", "method", "retrieval", "poison", "defence")


def labels(runs: Sequence[Run], ignore: Collection[str] = ()) -> list[str]:
    """What differs between the runs, apart from the config's sections in `ignore`. A single run gets ''."""
    choices = [run.choices for run in runs]
    # An experiment shows in the choices and settings that it makes.
    varied = [group for group in _differing(choices) if group not in ("experiment", *ignore)]
    varied.sort(key=lambda group: GROUPS.index(group) if group in GROUPS else len(GROUPS))
    names = [", ".join(_choice(group, chosen[group]) for group in varied if group in chosen) for chosen in choices]
    return told_apart(names, [run.settings_without(ignore) for run in runs])


def told_apart(names: Sequence[str], settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Adds to each name the settings in which it differs from its namesakes."""
    longer = list(names)
    for namesakes in grouped(range(len(names)), names.__getitem__):
        keys = _differing([settings[index] for index in namesakes])
        for index in namesakes:
            parts = [f"{key}={settings[index][key]}" for key in keys if key in settings[index]]
            longer[index] = ", ".join(filter(None, [names[index], *parts]))
    return longer


def _differing(mappings: Sequence[Mapping[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if len({mapping.get(key) for mapping in mappings}) > 1]


def _choice(group: str, name: str) -> str:
    return f"{group}=none" if name == "none" else name
