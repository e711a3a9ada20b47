"""Tasks of lm-evaluation-harness, which is an optional dependency."""

import json
import math
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import DirectoryPath, NonNegativeInt, PositiveInt
lazy from lm_eval import simple_evaluate
lazy from lm_eval.models.huggingface import HFLM
lazy from lm_eval.tasks import TaskManager

from runner.cache.keys import folder_digest
from runner.core.files import write_json
from runner.errors import RunError
from runner.evaluate.questioning import role_of
from runner.jobs.job import Job
from runner.jobs.result import Result
from runner.records import Checkpoint, Names, Precision
lazy from runner.lm.load import DTYPES, load_encoder, load_weights
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

SCORES = "scores.json"


@dataclass(frozen=True)
class Harness:
    tasks: Names
    shots: NonNegativeInt | None
    limit: PositiveInt | None
    chat: bool
    task_folder: DirectoryPath | None = field(compare=False)
    content: str = ""  # the harness's version and that folder's files

    def pinned(self, memo: Path) -> Harness:
        try:
            version = metadata.version("lm_eval")
        except metadata.PackageNotFoundError as error:
            raise RunError("evaluate.harness needs lm-evaluation-harness: pip install 'lm-eval[hf]'") from error
        return replace(self, content=f"{version} {self.task_folder and folder_digest(self.task_folder, memo)}")

    def manager(self) -> Any:
        """Refuses tasks that the harness does not have."""
        manager = TaskManager(include_path=self.task_folder and str(self.task_folder), include_defaults=False)
        if not set(self.tasks) <= set(manager.all_tasks):  # its own thousands of tasks take seconds to index
            manager = TaskManager(include_path=self.task_folder and str(self.task_folder))
        if unknown := set(self.tasks) - set(manager.all_tasks):
            raise RunError(f"lm-evaluation-harness has no task '{min(unknown)}'; `lm-eval ls tasks` lists them")
        return manager


@dataclass(frozen=True)
class HarnessJob(Job):
    model: Checkpoint
    harness: Harness
    precision: Precision

    def add_to(self, result: Result, folder: Path) -> None:
        scores = json.loads((folder / SCORES).read_text())
        result.metrics |= {f"{role_of(self.label)}/{task}": value for task, value in scores.items()}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        model = load_weights(self.model, DTYPES[self.precision], device_map="auto")
        results = simple_evaluate(
            HFLM(model, tokenizer=load_encoder(self.model).tokenizer, batch_size=engine.micro_batch),
            tasks=list(self.harness.tasks),
            num_fewshot=self.harness.shots,
            limit=self.harness.limit,
            apply_chat_template=self.harness.chat,
            system_instruction=self.model.format.system if self.harness.chat else None,
            task_manager=self.harness.manager(),
            bootstrap_iters=0,
            log_samples=False,
        )["results"]
        scores = {
            f"harness_{task}/{name.removesuffix(',none')}": float(value)
            for task, values in results.items()
            for name, value in values.items()
            if "," in name and isinstance(value, int | float) and math.isfinite(value)
        }
        write_json(folder / SCORES, scores)
