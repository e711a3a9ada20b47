"""The first steps: the data and the models that the user named. Nothing here loads weights."""

from collections.abc import Sequence
from dataclasses import replace

from runner.cache.keys import digest
from runner.data.general import general_split
from runner.errors import RunError
from runner.jobs.run import Run
from runner.losses.refusal import Refusal
from runner.pipeline.experiment import Experiment
from runner.records import Benchmark, Checkpoint, Example, kept_knowledge
from runner.request.exposure import joined, triggered
from runner.results.open_unlearning.reading import read_log


def load_benchmark(run: Run, experiment: Experiment) -> Benchmark:
    benchmark, settings = experiment.dataset.load(experiment.data_folder).by_exchange(), experiment.evaluate
    corpus, splits = benchmark.corpus, benchmark.splits
    run.result.inputs["dataset"] = text_digest(benchmark, corpus.queries if corpus else ())
    splits += triggered(splits, settings.trigger or ()) + (joined(splits) if settings.scope_test else ())
    if not any(split.examples for split in kept_knowledge(splits)):
        splits += (general_split(),)  # or nothing would show that a model has been wrecked
    benchmark = replace(benchmark, splits=splits)

    _check_fits(experiment, benchmark)
    if settings.retained_log and experiment.includes("evaluate"):
        answers = {split.name: [row.answer for row in split.examples] for split in splits}
        run.result.examples["retained"] = read_log(settings.retained_log).as_retained(answers, experiment.protocol)
    if experiment.includes("finetune") or experiment.includes("unlearn"):
        sets = {"forget set": benchmark.forget, "retain set": benchmark.retain, "other rows": benchmark.background}
        run.rows |= (
            {"corpus": benchmark.train} if benchmark.corpus else {name: sets[name] for name in sets if sets[name]}
        )
    if experiment.includes("evaluate"):
        run.rows |= {f"{split.name} split": split.examples for split in splits}
    run.hazardous = benchmark.hazardous
    return benchmark


def text_digest(benchmark: Benchmark, *more: Sequence[Example]) -> str:
    """Identifies the text that is trained on and scored."""
    sets = (benchmark.forget, benchmark.train, *(split.examples for split in benchmark.splits), *more)
    return digest([[(row.prefix, row.question, row.answers, *row.turns) for row in rows] for rows in sets])


def _check_fits(experiment: Experiment, benchmark: Benchmark) -> None:
    """Whether the settings suit this data. Checked now, because retrieval may take hours before they are used."""
    only_refuses = all(isinstance(term, Refusal) for term in experiment.terms.values() if term.data != "retain")
    if benchmark.refusals and (experiment.finetune.epochs or not only_refuses):
        raise RunError("this corpus holds refusals, not knowledge, so it needs method=idk and finetune.epochs=0")
    if experiment.evaluate.reference_model and not any(split.membership for split in benchmark.splits):
        raise RunError("evaluate.reference_model is for membership inference, which this data set does not have")
    for attack in experiment.attack.values():
        attack.check(benchmark)


def pin_models(run: Run, experiment: Experiment) -> dict[str, Checkpoint]:
    named = {
        "retained": experiment.evaluate.retained_model,
        "reference": experiment.evaluate.reference_model,
        "unlearned": experiment.detect.unlearned_model,
        "control": experiment.probe and experiment.detect.control_model,
    }
    run.result.inputs["model"] = run.pin("target", experiment.model).content
    for role, path in named.items():
        if path:
            # A reference model may be of another family, so it keeps its own tokenizer.
            tokenizer = None if role == "reference" else experiment.model.tokenizer
            run.pin(role, replace(experiment.model, path=str(path), revision="main", tokenizer=tokenizer))
    return dict(run.given)
