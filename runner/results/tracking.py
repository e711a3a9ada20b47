"""Weights & Biases: one run per job. Example text is sent only when `wandb.examples` asks for it."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
lazy import wandb
lazy from requests.utils import get_netrc_auth

from runner.core.files import make_private, private_folder, read_jsonl
from runner.errors import one_line
from runner.results.tables import Table, by_role

log = logging.getLogger(__name__)

POLL_SECONDS = 5
CONNECT_SECONDS = 20
UPLOAD_SECONDS = 120  # by default W&B waits for ever, and a finished job would keep its GPUs


@dataclass(frozen=True)
class WandbSpec:
    mode: Literal["online", "offline", "disabled"]
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")]
    entity: str | None
    group: str | None
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...]
    examples: bool


class Tracker:
    def __init__(self, run: Any, examples: bool) -> None:
        self._run, self._examples = run, examples

    @contextmanager
    def following(self, stage: str, growing: Path, final: Path) -> Iterator[None]:
        """Logs a stage's curves as they are written, by whichever process, or from the cache."""
        logged, finished = -1, threading.Event()

        def send(path: Path) -> None:
            nonlocal logged
            with _tolerating_loss(), suppress(FileNotFoundError):
                for point in read_jsonl(path):
                    if logged < 0:
                        self._run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
                    if point["step"] > logged:
                        self._run.log({f"{stage}/{name}": value for name, value in point.items()})
                        logged = point["step"]

        def poll() -> None:
            while not finished.wait(POLL_SECONDS):
                send(growing)

        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
        send(final)

    def log_results(
        self,
        metrics: Mapping[str, float],
        rows: Mapping[str, Mapping[str, Sequence[dict[str, Any]]]],
        figures: Mapping[str, Path],
    ) -> None:
        header, lines = by_role(metrics)
        tables = {"metrics": wandb.Table(columns=list(header), data=lines)}
        for role, splits in rows.items() if self._examples else ():
            for split, examples in splits.items():
                if examples:
                    data = [list(row.values()) for row in examples]
                    tables[f"examples/{role}/{split}"] = wandb.Table(columns=list(examples[0]), data=data)
        with _tolerating_loss():
            images = {name.removesuffix(".png"): wandb.Image(str(path)) for name, path in figures.items()}
            self._run.log({**metrics, **tables, **images})

    def log_report(self, tables: Mapping[str, Table], figures: Mapping[str, Path]) -> None:
        sheets = {name: wandb.Table(columns=list(header), data=list(rows)) for name, (header, rows) in tables.items()}
        self._run.log(sheets | {name: wandb.Image(str(path)) for name, path in figures.items()})


@contextmanager
def track(spec: WandbSpec, name: str, run_id: str, config: Mapping[str, Any], folder: Path) -> Iterator[Tracker]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if spec.mode != "disabled":  # its files hold the config and, on request, example text
        private_folder(folder / "wandb")
        make_private(folder / "wandb")

    def start(mode: Literal["online", "offline", "disabled"]) -> Any:
        # The console is not captured, because it can show example text.
        settings = wandb.Settings(
            console="off",
            silent=True,
            init_timeout=CONNECT_SECONDS,
            disable_git=True,
            save_code=False,
            finish_timeout=UPLOAD_SECONDS,
        )
        return wandb.init(
            id=run_id,
            resume="allow" if mode == "online" else None,
            name=name,
            project=spec.project,
            entity=spec.entity,
            group=spec.group,
            tags=spec.tags,
            config=dict(config),
            dir=folder,
            mode=mode,
            settings=settings,
        )

    try:
        run = start("offline" if spec.mode == "online" and not _logged_in() else spec.mode)
    except wandb.Error as error:
        log.warning("W&B runs offline, because it could not connect: %s", one_line(error))
        wandb.teardown()
        run = start("offline")
    if not run.offline and not run.disabled:
        log.info("W&B: %s", run.url)
    try:
        yield Tracker(run, spec.examples)
    except BaseException:
        with _tolerating_loss():
            run.finish(exit_code=1)
        raise
    with _tolerating_loss():
        run.finish()


@contextmanager
def _tolerating_loss() -> Iterator[None]:
    """A signal meant for the job also ends W&B's own process. That must not fail the job or hide its error."""
    try:
        yield
    except Exception as error:
        log.warning("W&B could not log: %s", one_line(error))


def _logged_in() -> bool:
    """Looks where `wandb login` puts a key. Asking wandb itself could prompt or connect."""
    settings = wandb.setup().settings
    return bool(settings.api_key or settings.identity_token_file or get_netrc_auth(settings.base_url))
