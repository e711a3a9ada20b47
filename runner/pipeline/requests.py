"""How the forget request comes about: found in a corpus or given, perhaps poisoned, and screened."""

import logging
from dataclasses import asdict, replace

from runner.errors import RunError
from runner.jobs.run import Run
from runner.pipeline.experiment import Experiment
from runner.records import Benchmark, Checkpoint, Corpus
from runner.request.job import PoisonJob
from runner.request.request import Request
from runner.request.screening import screen, summary
from runner.retrieval.jobs import IndexJob, RetrieveJob
from runner.retrieval.retriever import Gradients, Sketch
from runner.retrieval.selection import precision_and_recall

log = logging.getLogger(__name__)


def retrieve(run: Run, experiment: Experiment, target: Checkpoint, benchmark: Benchmark) -> Benchmark:
    """The benchmark, with the forget and retain sets that were found in its corpus."""
    retrieval, corpus = experiment.retrieval, benchmark.corpus
    assert retrieval.retriever
    if corpus is None:
        raise RunError("retrieval needs a corpus and queries, and this data set has no queries; use retrieval=none")
    retrieval.check(corpus)
    retriever = retrieval.retriever.prepared(corpus, run.store.digests)
    gradients = _index(run, experiment, target, corpus, retriever.sketch) if retriever.sketch else None
    if not experiment.includes("retrieve"):
        return benchmark

    found = retrieval.select(run.add(RetrieveJob("retrieve", retriever, corpus, gradients)).read(), corpus)
    run.result.metrics |= precision_and_recall(found["forget"], corpus.labels)
    for name, ranked in found.items():
        rows = [{"row": row, "score": score, **corpus.rows[row].as_row} for row, score in ranked]
        run.result.files[f"{name}.jsonl"] = rows
    forget, retain = (tuple(corpus.rows[row] for row, _ in found[name]) for name in ("forget", "retain"))
    return replace(benchmark, forget=forget, retain=retain).by_exchange()


def _index(run: Run, experiment: Experiment, target: Checkpoint, corpus: Corpus, sketch: Sketch) -> Gradients:
    """Where this run fine-tunes with LoRA, the gradients are those of the adapter."""
    with_lora = experiment.finetune.epochs and experiment.finetune.lora_rank
    model, adapted = (run.given["target"], target) if with_lora else (target, None)
    rows = run.add(IndexJob("index", model, adapted, corpus.rows, sketch, run.precision)).entry
    queries = run.add(IndexJob("index_queries", model, adapted, corpus.queries, sketch, run.precision)).entry
    return Gradients(str(rows.path), str(queries.path), rows.name + queries.name)


def receive_request(run: Run, experiment: Experiment, benchmark: Benchmark) -> Request:
    if not benchmark.forget:
        hint = "; choose a retrieval= to find it in the corpus" if benchmark.corpus else ""
        raise RunError(f"the forget set is empty, and unlearn needs it{hint}")
    request = Request(experiment.poison.rewrite(benchmark.forget), benchmark.retain, benchmark)
    run.rows |= {"forget set": request.forget, "retain set": request.retain}
    if experiment.includes("poison"):
        run.add(PoisonJob("poison", run.given["target"], benchmark.forget, request.forget))
        request.add_rows_to(run.result)

    if overlap := benchmark.overlap:
        log.warning("%d forget question(s) are in the retain set too", overlap)
    alarms = screen(request.forget, request.retain)
    run.result.files["request/alarms.jsonl"] = [asdict(alarm) for alarm in alarms]
    if alarms:
        log.warning("%s", note := summary(request.forget, request.retain))
        run.result.notes.append(note)
    return request
