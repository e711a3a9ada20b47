"""The first step: the data, with the splits that the settings add to it."""

from dataclasses import replace

from runner.data.general import general_split
from runner.errors import RunError
from runner.jobs.run import Run
from runner.losses.refusal import Refusal
from runner.pipeline.experiment import Experiment
from runner.records import Benchmark, kept_knowledge
from runner.request.exposure import joined, triggered
from runner.results.open_unlearning.reading import read_log
from runner.results.summary import text_digest


def load_benchmark(run: Run, experiment: Experiment) -> Benchmark:
    benchmark, settings = experiment.dataset.load(experiment.data_folder).by_exchange(), experiment.evaluate
    corpus, splits = benchmark.corpus, benchmark.splits
    run.result.inputs["dataset"] = text_digest(benchmark, corpus.queries if corpus else ())
    splits += triggered(splits, settings.trigger or ()) + (joined(splits) if settings.scope_test else ())
    if not any(split.examples for split in kept_knowledge(splits)):
        splits += (general_split(),)  # or nothing would show that a model has been wrecked
    benchmark = replace(benchmark, splits=splits)

    forgetting = [term for term in experiment.terms.values() if term.data != "retain"]
    only_refuses = forgetting and all(isinstance(term, Refusal) for term in forgetting)
    if benchmark.refusals and (experiment.finetune.epochs or (experiment.method and not only_refuses)):
        raise RunError("this corpus holds refusals, not knowledge, so it needs method=idk and finetune.epochs=0")
    if settings.retained_log and experiment.includes("evaluate"):
        answers = {split.name: [row.answer for row in split.examples] for split in splits}
        run.result.examples["retained"] = read_log(settings.retained_log).as_retained(answers, experiment.protocol)
    if experiment.includes("finetune") or experiment.includes("unlearn"):
        sets = {"forget set": benchmark.forget, "retain set": benchmark.retain, "other rows": benchmark.background}
        sets = {"corpus": benchmark.train} if corpus else sets
        run.rows |= {name: rows for name, rows in sets.items() if rows}
    if experiment.includes("evaluate"):
        run.rows |= {f"{split.name} split": split.examples for split in splits}
    run.hazardous = benchmark.hazardous
    return benchmark
