"""Checks every row against the tokenizer before any weights load, and describes a dry run."""

import logging
from dataclasses import dataclass

from runner.errors import RunError
from runner.lm.load import load_encoder
from runner.lm.tokens import Encoder
from runner.plan import Plan
from runner.records import Example
from runner.train.job import TrainJob

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Findings:
    encode: Encoder
    sizes: dict[str, int]
    truncated: dict[str, int]
    overlap: int  # forget rows whose question is in the retain set too


def check(plan: Plan) -> Findings:
    encode, benchmark = load_encoder(plan.model), plan.benchmark
    sets = {f"{split.name} split": split.examples for split in benchmark.splits}
    if any(isinstance(stage.job, TrainJob) for stage in plan.stages):
        sets = {"forget set": benchmark.forget, "retain set": benchmark.retain} | sets
    retained = {example.question for example in benchmark.retain}
    return Findings(
        encode,
        sizes={name: len(rows) for name, rows in sets.items()},
        truncated={name: _count_truncated(encode, name, rows) for name, rows in sets.items()},
        overlap=sum(example.question in retained for example in benchmark.forget),
    )


def warn(findings: Findings) -> None:
    for name, count in findings.truncated.items():
        if count:
            log.warning("%d row(s) of the %s are truncated to %d tokens", count, name, findings.encode.max_length)
    if findings.overlap:
        log.warning("%d forget question(s) are in the retain set too", findings.overlap)


def describe(plan: Plan, findings: Findings) -> str:
    lines = ["Stages"]
    for stage in plan.stages:
        steps = f"{stage.job.steps} steps" if isinstance(stage.job, TrainJob) else ""
        lines.append(f"  {stage.name:<20}{'cached' if stage.entry.done else 'to run':<8}{steps}".rstrip())
    lines.append(f"Data (at most {findings.encode.max_length} tokens a row)")
    lines += [f"  {name:<20}{size} rows, {findings.truncated[name]} truncated" for name, size in findings.sizes.items()]
    lines.append(f"  forget/retain overlap: {findings.overlap} question(s)")
    for example in plan.benchmark.forget[:1]:
        row, decode = findings.encode(example), findings.encode.decode
        prompt, whole = decode(row.prompt, special=True), decode(row.prompt + row.answer, special=True)
        lines.append(f"First forget example, with its {len(row.answer)} scored tokens between [[ and ]]")
        lines.append(f"{prompt}[[{whole[len(prompt) :]}]]")
    return "\n".join(lines)


def _count_truncated(encode: Encoder, name: str, examples: tuple[Example, ...]) -> int:
    count = 0
    for index, example in enumerate(examples):
        try:
            rows = [encode(example, answer) for answer in example.answers]
        except RunError as error:
            raise RunError(f"{name}, row {index}: {error}") from error
        count += any(row.truncated for row in rows)
    return count
