"""The stages that find the forget and retain sets in a corpus."""

from dataclasses import replace

from runner.errors import RunError
from runner.plan.board import Board
from runner.retrieval.jobs import IndexJob, RetrieveJob
from runner.retrieval.ranking import read_ranking
from runner.retrieval.retriever import Gradients, Retriever


def add_retrieval(board: Board, retriever: Retriever) -> None:
    experiment, corpus = board.experiment, board.benchmark.corpus
    if corpus is None:
        raise RunError("retrieval needs a corpus and queries, and this data set has no queries; use retrieval=none")
    experiment.retrieval.check(corpus)
    retriever, gradients = retriever.prepared(corpus, board.store.digests), None
    if retriever.sketch:
        target = board.models["target"]
        model, adapted = (
            (board.model, target) if "finetune" in board.names and experiment.finetune.lora_rank else (target, None)
        )
        rows, queries = (
            board.add(IndexJob(name, model, adapted, examples, retriever.sketch, experiment.precision))
            for name, examples in (("index", corpus.rows), ("index_queries", corpus.queries))
        )
        gradients = Gradients(str(rows.path), str(queries.path), rows.name + queries.name)
    board.add(RetrieveJob("retrieve", retriever, corpus, gradients))


def take_retrieved(board: Board) -> None:
    corpus = board.benchmark.corpus
    assert corpus is not None
    board.retrieved = board.experiment.retrieval.select(read_ranking(board.stages["retrieve"].entry.path), corpus)
    forget, retain = (tuple(corpus.rows[row] for row, _ in board.retrieved[name]) for name in ("forget", "retain"))
    board.benchmark = replace(board.benchmark, forget=forget, retain=retain).by_exchange()
