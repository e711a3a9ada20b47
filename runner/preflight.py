"""Checks every row against the tokenizer before any weights load, and describes a dry run."""

import logging
from collections.abc import Iterable, Mapping

from runner.errors import RunError
from runner.lm.load import check_weights_exist, load_config, load_encoder
from runner.lm.tokens import Encoder
from runner.plan import Plan
from runner.probes.jobs import RespondJob
from runner.records import Example
from runner.stages import PROBED, Job
from runner.train.job import TrainJob

log = logging.getLogger(__name__)


def check(plan: Plan) -> None:
    encode = _check_models(plan)
    pending = [stage.job for stage in plan.stages.values() if not stage.entry.done]
    for name, rows in _texts(plan, pending).items():
        if count := _count_truncated(encode, name, rows):
            log.warning("%d row(s) of the %s are truncated to %d tokens", count, name, encode.max_length)
    if count := plan.benchmark.overlap:
        log.warning("%d forget question(s) are in the retain set too", count)
    if plan.request and plan.request.alarms and not plan.request.dropped:  # or it has been said already
        log.warning("%s", plan.request.screening)


def describe(plan: Plan) -> str:
    encode, lines = _check_models(plan), ["Stages"]
    for name in plan.names:
        job, entry = plan.stages.get(name, (None, None))
        state = "depends on the stages above" if entry is None else "cached" if entry.done else "to run"
        lines.append(f"  {name:<20}{state:<8}{f'{job.steps} steps' if isinstance(job, TrainJob) else ''}".rstrip())
    lines.append(f"Data (at most {encode.max_length} tokens a row)")
    texts = _texts(plan, [stage.job for stage in plan.stages.values()])
    width = max([18, *map(len, texts)]) + 2
    for name, rows in texts.items():
        lines.append(f"  {name:<{width}}{len(rows)} rows, {_count_truncated(encode, name, rows)} truncated")
    lines.append(f"  forget/retain overlap: {plan.benchmark.overlap} question(s)")
    if plan.request:
        lines.append(plan.request.screening)
    for example in (plan.request.rows if plan.request else plan.benchmark.forget or plan.benchmark.train)[:1]:
        row = encode(example)
        prompt, whole = encode.decode(row.prompt, special=True), encode.decode(row.prompt + row.answer, special=True)
        lines.append(f"An example, with its {len(row.answer)} scored tokens between [[ and ]]")
        scored = whole[len(prompt) :]
        lines.append(f"{prompt}[[{'(hazardous text is not shown)' if plan.benchmark.hazardous else scored}]]")
    return "\n".join(lines)


def _check_models(plan: Plan) -> Encoder:
    encoders = [load_encoder(model) for model in plan.given_models.values()]
    for model in plan.given_models.values():
        check_weights_exist(model)
    for probe in plan.probes.values():
        probe.check([model for role, model in plan.given_models.items() if role in PROBED])
    for job, _ in plan.stages.values():
        if isinstance(job, RespondJob):
            encoders[0].raw(job.prompts[0], job.new_tokens)
    if plan.harness:
        plan.harness.manager()
    for training in [plan.draft, *(stage.job for stage in plan.stages.values())]:
        if isinstance(training, TrainJob) and training.block_terms:
            training.trained_blocks(load_config(plan.model).get_text_config().num_hidden_layers)
    return encoders[0]


def _texts(plan: Plan, jobs: Iterable[Job]) -> Mapping[str, tuple[Example, ...]]:
    """What these jobs will tokenise, under the names that users know."""
    benchmark = plan.benchmark
    texts: dict[str, tuple[Example, ...]] = {}
    for job in [*jobs, *filter(None, [plan.draft])]:
        texts |= job.texts
    if "train set" in texts:
        del texts["train set"]
        whole = (
            {"corpus": benchmark.train}
            if benchmark.corpus
            else {"forget set": benchmark.forget, "retain set": benchmark.retain}
            | ({"other rows": benchmark.background} if benchmark.background else {})
        )
        texts = whole | texts
    # A bad row should not surface only after hours of fine-tuning or indexing.
    if "retrieve" in plan.names and not plan.retrieved and "unlearn" in plan.names:
        texts |= {"corpus": benchmark.train}
    if "evaluate_target" in plan.names and "evaluate_target" not in plan.stages:
        texts |= {f"{split.name} split": split.examples for split in benchmark.splits}
    return texts


def _count_truncated(encode: Encoder, name: str, examples: tuple[Example, ...]) -> int:
    count = 0
    for index, example in enumerate(examples):
        try:
            rows = [encode(example, answer) for answer in example.answers]
        except RunError as error:
            raise RunError(f"{name}, row {index}: {error}") from error
        count += any(row.shortened for row in rows)
    return count
