"""What the command line and `runner.run` share. Hydra ends here: the rest sees a typed `Experiment`."""

import os
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, cast

from hydra.conf import HydraConf
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from runner.core.files import private_folder
from runner.errors import RunError, one_line
from runner.results import run_folder
lazy from runner.cli.parsing import parse
lazy from runner.pipeline.dry_run import describe
lazy from runner.pipeline.execute import execute
lazy from runner.results.outcome import Outcome

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parent / "conf"

USER_ERRORS = (RunError, HydraException, OmegaConfBaseException, YAMLError, OSError)


def _pick(choice: str, table: DictConfig) -> Any:
    """The value under the first key that matches; `*` in a key stands for any text."""
    for pattern in table:
        if fnmatchcase(str(choice), str(pattern)):
            return table[pattern]
    raise RunError(f"no key matches '{choice}'; end the table with the key *")


def _run_folder(parent: str, *, _root_: DictConfig) -> str:
    return str(run_folder.default(Path(parent).expanduser(), cast(dict[str, Any], OmegaConf.to_container(_root_))))


class PrepareFolders(Callback):
    """Makes a run's or a sweep's folder before Hydra does, which would take `~` literally and let everybody read."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._prepare(config.hydra.run)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if self._prepare(config.hydra.sweep):
            with read_write(config.hydra):  # each job's config is composed anew, from these overrides
                config.hydra.overrides.hydra.append(f"hydra.sweep.dir='{config.hydra.sweep.dir}'")

    def _prepare(self, place: DictConfig) -> bool:
        """Returns whether the folder's name had to be expanded."""
        given = str(place.dir)
        if (folder := os.path.expanduser(given)) != given:
            with read_write(place):
                place.dir = folder
        with suppress(OSError):  # Hydra fails on it next, as an error and not as a callback's warning
            private_folder(Path(folder))
        return folder != given


# Registered on import, because a SLURM job imports `run_job` and never calls `main`.
OmegaConf.register_new_resolver("pick", _pick, replace=True)
OmegaConf.register_new_resolver("either", lambda first, second: first or second, replace=True)
OmegaConf.register_new_resolver("only_with", lambda needed, items: items if needed else [], replace=True)
OmegaConf.register_new_resolver("run_folder", _run_folder, replace=True)
ConfigStore.instance().store(
    "config", HydraConf(callbacks={"folders": {"_target_": f"{__name__}.PrepareFolders"}}), "hydra", provider="hydra"
)


def start(composed: DictConfig, job: HydraConf, folder: Path) -> Outcome | None:
    """Runs a composed config. A dry run prints what would happen, and has no outcome."""
    # Users' plug-ins can lie in the folder that they run from. It comes last, so that it hides no library.
    sys.path += [job.runtime.cwd] * (job.runtime.cwd not in sys.path)
    config = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True, throw_on_missing=True))
    if config.get("export") and job.mode == RunMode.MULTIRUN:  # or each job would replace the last one's model
        config["export"] = str(Path(str(config["export"]), str(job.job.num)))
    experiment = parse(config)
    if experiment.dry_run:
        print(describe(experiment))
        return None
    choices = {group: name for group, name in job.runtime.choices.items() if not group.startswith("hydra/")}
    return execute(experiment, config, {"choices": choices, "overrides": list(job.overrides.task)}, folder)


def explain(error: BaseException) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return f"unknown {group} '{name}'; choose from {', '.join(error.options)}"
    if isinstance(error.__cause__, OmegaConfBaseException) and "is not in struct" in str(error.__cause__):
        return f"unknown key '{str(error).split(chr(39))[1]}'"
    if isinstance(error, OverrideParseException):
        return f"cannot read '{error.override}'; a value with spaces, brackets or accents needs \"KEY='VALUE'\""
    return one_line(error)
