"""`runner.run`: the command line's run, from a script or a notebook."""

from argparse import ArgumentError, ArgumentParser
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from runner.cli.composing import CONF, USER_ERRORS, explain, start
from runner.errors import RunError
from runner.results.outcome import Outcome


def run(*arguments: str) -> Outcome | None:
    """Takes the command's settings and `--config-dir`. A dry run prints what would happen, and gives None.

    Bad input and failed work raise `runner.errors.RunError`.
    """
    parser = ArgumentParser(add_help=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", type=lambda folder: Path(folder).expanduser().resolve())
    try:
        options, overrides = parser.parse_known_args(arguments)
        if flag := next((word for word in overrides if word.startswith("-")), None):
            raise RunError(f"runner.run takes settings, not flags such as {flag}; for a sweep, call it in a loop")
        if options.config_dir and not options.config_dir.is_dir():
            raise RunError(f"--config-dir is not a folder: {options.config_dir}")
        search = [f"hydra.searchpath=['file://{options.config_dir}']"] if options.config_dir else []
        with initialize_config_dir(str(CONF), version_base="1.3"):
            composed = compose("config", [*search, *overrides], return_hydra_config=True)
        HydraConfig.instance().set_config(composed)  # settings such as `name` refer to Hydra's choices
        settings = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        return start(settings, composed.hydra, Path(composed.hydra.run.dir).expanduser().resolve())
    except RunError:
        raise
    except (*USER_ERRORS, ArgumentError) as error:
        raise RunError(explain(error)) from error
