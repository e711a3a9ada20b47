"""Fine-tuning: the target that learns everything, and the retained model that never sees the forget set."""

from runner.errors import RunError
from runner.jobs.run import Run
from runner.pipeline.experiment import Experiment
from runner.records import Benchmark, Checkpoint
from runner.train.job import finetune_job


def finetune(run: Run, experiment: Experiment, benchmark: Benchmark) -> dict[str, Checkpoint]:
    """With finetune.epochs=0, the given model stays the target."""
    base, recipe, models = run.given["target"], experiment.finetune, {}
    if recipe.epochs:
        models["target"] = run.add(
            finetune_job("finetune", base, "train", benchmark.train, recipe, run.precision)
        ).model
    if experiment.evaluate.trains_retained:
        if not benchmark.kept:
            raise RunError(
                "the retained model has no rows to learn: give a retain set, or label the corpus's rows to forget"
            )
        job = finetune_job("finetune_retained", base, "train", benchmark.kept, recipe, run.precision)
        models["retained"] = run.add(job).model
    return models
