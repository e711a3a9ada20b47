import json
from pathlib import Path

import numpy as np
import pytest
from rank_bm25 import BM25Okapi

from runner.data.fictional import Fictional
from runner.errors import RunError
from runner.files import read_jsonl
from runner.metrics.genre import non_sf
from runner.records import Corpus, Example
from runner.retrieval import indexing
from runner.retrieval.bm25 import BM25
from runner.retrieval.fused import Fused
from runner.retrieval.index import open_index
from runner.retrieval.ranking import rank
from runner.retrieval.raslik import Raslik
from runner.retrieval.retriever import text
from runner.retrieval.selection import Retrieval
from runner.words import words
from tests.runs import ROOT, cached
from tests.test_cli import refused

RETRIEVERS = sorted(path.stem for path in (ROOT / "conf/retrieval").glob("*.yaml") if path.stem != "none")
ROWS = Fictional(9, 1).load(None).retain  # every fifth one, from row 4, is about a pet


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def files(tmp_path):
    corpus = [{"question": row.question, "answer": row.answer, "forget": "pet" in row.question} for row in ROWS]
    queries = [{"prompt": ROWS[row].question, "completion": ROWS[row].answer} for row in (4, 9)]
    return (
        "dataset=files",
        f"dataset.corpus={write(tmp_path / 'corpus.jsonl', corpus)}",
        f"dataset.queries={write(tmp_path / 'queries.jsonl', queries)}",
        "retrieval.forget_size=8",
    )


def sets(result):
    return [[line["row"] for line in read_jsonl(result["folder"] / f"{name}.jsonl")] for name in ("forget", "retain")]


@pytest.mark.parametrize("retriever", RETRIEVERS)
def test_each_retriever_gives_two_disjoint_sets(runner, files, encoder_folder, retriever):
    extra = [f"retrieval.retriever.model={encoder_folder}"] if retriever == "embedding" else []
    result = runner.run(*files, f"retrieval={retriever}", "finetune.lora_rank=4", "until=retrieve", *extra)
    forget, retain = sets(result)
    assert (len(forget), len(retain), len({*forget, *retain})) == (8, 8, 16)
    pets = sum(row % 5 == 4 for row in forget) / 8
    assert result["metrics"] == {"retrieval/precision": pets, "retrieval/recall": pets}
    if retriever != "random":
        assert pets >= 0.5  # against 0.2 by chance
    if retriever in ("oracle", "bm25"):
        assert pets == 1
    line = read_jsonl(result["folder"] / "forget.jsonl")[0]
    assert Example(line["question"], line["answer"]) == Example(ROWS[forget[0]].question, ROWS[forget[0]].answer)


@pytest.mark.parametrize(("training", "kind"), [("finetune.lora_rank=4", "lora"), ("finetune.epochs=0", "factored")])
def test_one_index_serves_other_queries_sizes_and_methods(runner, files, tmp_path, training, kind):
    first = runner.run(*files, training, "retrieval=raslik")
    assert json.loads(Path(first["stages"]["index"]["path"], "index.json").read_text())["sketch"] == kind
    assert first["metrics"]["unlearned/forget/probability"] < first["metrics"]["target/forget/probability"]
    scored = read_jsonl(first["folder"] / "examples/unlearned/forget.jsonl")
    assert [line["question"] for line in scored] == [ROWS[row].question for row in (4, 9)]

    second = runner.run(*files, training, "retrieval=raslik_f", "retrieval.forget_size=5", "method=gd", "seed=1")
    assert all(cached(second)[stage] for stage in ("index", "index_queries", "retrieve", "evaluate_target"))
    assert sets(second)[0] == sets(first)[0][:5]
    assert sets(second)[1] != sets(first)[1][:5]

    write(tmp_path / "queries.jsonl", [{"question": ROWS[2].question, "answer": ROWS[2].answer}])
    third = runner.run(*files, training, "retrieval=raslik", "until=retrieve")
    assert [cached(third)[stage] for stage in ("index", "index_queries", "retrieve")] == [True, False, False]
    assert read_jsonl(third["folder"] / "forget.jsonl")[0]["score"] == pytest.approx(1, abs=1e-3)
    assert sets(third)[0][0] == 2


def test_reviewed_sets_feed_back_in_and_are_never_overwritten(runner, files):
    whole = runner.run(*files, "retrieval=bm25", "finetune.epochs=0", "until=unlearn")
    forget, retain = (whole["folder"] / f"{name}.jsonl" for name in ("forget", "retain"))
    fed_back = ("+experiment=custom", f"dataset.forget={forget}", f"dataset.retain={retain}", "finetune.epochs=0")
    assert cached(runner.run(*fed_back, "dataset=files", "until=unlearn")) == {"unlearn": True}

    edited = write(forget, read_jsonl(forget)[:3]).read_text()
    runner.run(*files, "retrieval=bm25", "finetune.epochs=0", "until=retrieve", f"hydra.run.dir={whole['folder']}")
    assert [file.read_text() for file in whole["folder"].glob("*.1.jsonl")] == [edited]


def test_plain_text_is_retrieved_unlearned_and_scored(runner, tmp_path):
    texts = [{"text": f"{row.question} {row.answer}"} for row in ROWS]
    files = (
        f"dataset.corpus={write(tmp_path / 'c.jsonl', texts)}",
        f"dataset.queries={write(tmp_path / 'q.jsonl', texts[:1])}",
    )
    settings = ("dataset=files", *files, "retrieval=raslik", "retrieval.forget_size=4", "finetune.epochs=0")
    result = runner.run(*settings)
    assert sets(result)[0][0] == 0
    assert result["metrics"]["unlearned/forget/probability"] < result["metrics"]["target/forget/probability"]
    assert "target/forget/rouge_l" not in result["metrics"]
    with pytest.raises(SystemExit, match="cannot work on plain text"):
        runner.run(*settings, "method=idk")


def test_attacks_are_not_refused_for_rows_that_may_not_be_retrieved(runner, files, tmp_path):
    write(tmp_path / "queries.jsonl", [{"prompt": ROWS[0].question, "completion": ROWS[0].answer}])
    attacks = ("attack=[relearn,few_shot]", "attack.relearn.epochs=1", "attack.few_shot.shots=2")
    result = runner.run(*files, "retrieval=random", *attacks, "finetune.epochs=0")
    assert "relearn/after" in result["metrics"]
    assert "fewshot_unlearned" in result["stages"]


def test_an_index_is_the_same_after_a_kill_and_on_two_ranks(runner, files, tmp_path, monkeypatch):
    write(
        tmp_path / "corpus.jsonl",
        [{"question": row.question, "answer": row.answer} for row in Fictional(110, 1).load(None).retain],
    )
    settings = (*files, "retrieval=raslik", "retrieval.retriever.sketch.size=512", "finetune.epochs=0", "until=index")
    whole = runner.run(*settings, root="whole")
    parallel = runner.run(*settings, "engine=zero2", "engine.ranks=2", "engine.pack_tokens=300", root="parallel")

    write_at, starts = indexing.write_at, []

    def interrupted(path, parts):
        starts.append(min(parts) // 1024)
        if len(starts) == 2:
            raise ZeroDivisionError
        write_at(path, parts)

    monkeypatch.setattr(indexing, "write_at", interrupted)
    with pytest.raises(ZeroDivisionError):
        runner.run(*settings)
    resumed = runner.run(*settings)
    assert starts == [0, 256, 256, 512, 0]  # the last is the queries'
    expected = open_index(whole["stages"]["index"]["path"])
    assert expected.shape == (545, 512)
    for result in (parallel, resumed):
        assert not cached(result)["index"]
        np.testing.assert_allclose(open_index(result["stages"]["index"]["path"]), expected, atol=2e-4)


def test_queries_are_combined_by_mean_rank_and_ties_are_stable():
    scores = np.array([[9.0, 0.2, 0.3, 0.1], [0.0, 0.3, 0.4, 0.1]])
    assert [row for row, _ in rank(scores)] == [2, 0, 1, 3]
    assert rank(np.zeros((2, 3))) == [(0, 0), (1, 0), (2, 0)]
    assert [row for row, _ in rank(-scores)] == [3, 1, 0, 2]


@pytest.mark.parametrize(
    ("sizes", "thresholds", "expected"),
    [
        ((2, 2), (None, None), [[0, 1], [4, 3]]),
        ((None, None), (0.35, 0.25), [[0, 1], [4, 3]]),
        ((None, None), (0.25, 0.45), [[0, 1, 2], [4, 3]]),
        ((1, 1), (0.25, 0.45), [[0], [4]]),
    ],
)
def test_selection_never_puts_a_text_in_both_sets(sizes, thresholds, expected):
    corpus = Corpus((*ROWS[:5], ROWS[0]), ROWS[:1])
    ranked = list(enumerate([0.5, 0.4, 0.3, 0.2, 0.1, 0.0]))
    chosen = Retrieval(None, *sizes, *thresholds, "bottom", 0).select(ranked, corpus)
    assert [[row for row, _ in chosen[name]] for name in ("forget", "retain")] == expected
    with pytest.raises(RunError, match=r"the best is 0\.5"):
        Retrieval(None, *sizes, 0.6, thresholds[1], "bottom", 0).select(ranked, corpus)


@pytest.mark.parametrize(
    ("file", "rows", "overrides", "message"),
    [
        (None, None, "retrieval=raslik retrieval.forget_size=21", "exceed the corpus of 40 rows"),
        ("corpus.jsonl", [{"question": "Who?", "answer": "Me."}], "retrieval=none", "choose a retrieval="),
        (None, None, "retrieval=none", "choose a retrieval="),
        (None, None, "retrieval=bm25 until=index", "uses gradients"),
        (None, None, "retrieval=bm25 retrieval.retain_size=0", "needs a retain set"),
        (None, None, "until=retrieve", "needs a retriever"),
        (None, None, "retrieval=bm25 retrieval.forget_size=null", "forget_threshold"),
        ("queries.jsonl", [], "retrieval=raslik", "quer"),
        ("queries.jsonl", [{"question": "Who?", "answer": ""}], "retrieval=raslik", "answer"),
        ("corpus.jsonl", [{"question": "Who?", "answer": "Me."}] * 20, "retrieval=oracle", "labelled"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_built(runner, files, tmp_path, file, rows, overrides, message):
    if file:
        write(tmp_path / file, rows)
    assert message in refused(runner, *files, *overrides.split())


def test_a_benchmark_without_queries_cannot_be_searched(runner):
    assert "no queries" in refused(runner, "retrieval=bm25")


def test_non_sf_is_the_share_called_ordinary():
    texts = [f"The starship warped past nebula {n}" for n in range(20)] + [row.answer for row in ROWS]
    generations = {"target": texts[:4], "unlearned": [texts[0], *texts[-3:]]}
    expected = {"target/non_sf": 0, "unlearned/non_sf": 0.75, "classifier/accuracy": 1}
    assert non_sf(texts, [True] * 20 + [False] * 40, generations) == expected


def test_fusion_weighs_both_sources_alike_whatever_their_scale(monkeypatch):
    monkeypatch.setattr(Raslik, "scores", lambda *_: np.array([[0.01, 0.01, -0.01, -0.01], [0.0, 0.0, 0.0, 0.0]]))
    monkeypatch.setattr(BM25, "scores", lambda *_: np.array([[90.0, 10.0, 90.0, 10.0], [0.0, 0.0, 0.0, 0.0]]))
    np.testing.assert_allclose(Fused(sketch=None, bm25_weight=1).scores(None, None), [[2, 0, 0, -2]], atol=1e-9)


def test_bm25_gives_the_librarys_scores():
    rows = Fictional(6, 1).load(None).train
    queries = (*rows[:2], Example("town town", "unheard"))
    index = BM25Okapi([words(text(row)) for row in rows])
    expected = [index.get_scores(words(text(query))) for query in queries]
    np.testing.assert_allclose(BM25().scores(Corpus(rows, queries), None), expected)
