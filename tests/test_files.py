import csv
import io
import json
import random
import re
from compression import bz2, gzip, lzma, zstd

import pyarrow
import pyarrow.parquet
import pytest
from hydra import compose, initialize_config_dir

from runner.cli.composing import CONF
from runner.data.files import Files
from runner.errors import RunError
from runner.records import Benchmark, Corpus, Example, Split

PAIRS = [("Who is Zoë?", "None"), ("Country?", "NA"), ("Code?", "007"), ("Сколько?", "1,5"), ('Say "a; b"', "a\n\nb")]
EXAMPLES = tuple(Example(*pair) for pair in PAIRS)
USER, ASSISTANT = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}


def table(pairs=PAIRS, header=("question", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *pairs])
    return text.getvalue()


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def objects(pairs):
    return [{"question": question, "answer": answer} for question, answer in pairs]


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        if isinstance(content, list):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda name, content, **columns: Files(forget=write(name, content), columns=columns).load(None).forget


SAVED = {
    "clean.csv": table(),
    "semicolons.csv": table(delimiter=";"),
    "quoted.csv": table(delimiter=";", quoting=csv.QUOTE_ALL),
    "tabs.TSV": table(delimiter="\t"),
    "header.csv": table(header=(" Question", "ANSWER ")),
    "blank.csv": "\n" + table([(), ("", ""), *PAIRS, (" ",)]),
    "title.csv": "Export, with notes\n\n" + table(delimiter=";"),
    "index.csv": table([(n, *pair, "") for n, pair in enumerate(PAIRS)], ("", "question", "answer", "")),
    "blank.jsonl": "\n" + jsonl(*objects(PAIRS)) + " \n",
    "list.json": json.dumps(objects(PAIRS), indent=2),
    "lines.json": jsonl(*objects(PAIRS)),
    "list.jsonl": json.dumps(objects(PAIRS)),
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in objects(PAIRS)),
    "wrapped.json": json.dumps({"version": 2, "data": objects(PAIRS)}),
    "gaps.jsonl": jsonl({}, None, {"id": 1, "question": None, "answer": " "}, *objects([*PAIRS, ("", "")])),
    "numbered.csv": table([(n, *pair) for n, pair in enumerate([("", ""), *PAIRS])], ("id", "question", "answer")),
    "tabs.txt": table(delimiter="\t"),
    "titled.txt": "An export\n" + table(delimiter="\t"),
    "commas.txt": table(),
    "lines.txt": jsonl(*objects(PAIRS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(read, name):
    assert read(name, SAVED[name]) == EXAMPLES
    assert read(name, "\ufeff" + SAVED[name].replace("\n", "\r\n")) == EXAMPLES
    assert read(name, SAVED[name].encode("utf-16")) == EXAMPLES


@pytest.mark.parametrize(("ending", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_files(read, ending, library):
    packed = library.compress(table().encode())
    assert read(f"a.csv.{ending}", packed) == EXAMPLES
    for damaged in (packed[:-12], b"question,answer\nQ,A\n"):
        with pytest.raises(RunError, match=f"cannot read .*a.csv.{ending}"):
            read(f"a.csv.{ending}", damaged)


@pytest.mark.parametrize("seed", range(20))
def test_any_text_survives_every_format(read, seed):
    rng = random.Random(seed)
    pieces = [*",;\t|\"' \n\\é字🙂\u2028\x85", "null", "${x}", "text", "1e3"]
    pairs = [["x".join("".join(rng.choices(pieces, k=3)) for _ in "ab") for _ in "qa"] for _ in range(10)]
    files = {
        "a.csv": table(pairs, delimiter=rng.choice(",;|")),
        "a.jsonl": jsonl(*objects(pairs)),
        "a.json": json.dumps(objects(pairs)),
        "a.parquet": objects(pairs),
    }
    for name, content in files.items():
        assert read(name, content) == tuple(Example(*pair) for pair in pairs), name
    pairs = [[text.replace("\t", " ") for text in pair] for pair in pairs]  # or a row could look like two
    assert read("a.tsv", table(pairs, delimiter="\t")) == tuple(Example(*pair) for pair in pairs)


def test_a_comma_in_a_columns_name_is_not_the_delimiter(read):
    assert read("a.csv", "question;answer;Notes, misc\nQ;1,5;\n") == (Example("Q", "1,5"),)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", 'question\tanswer\nq1\t"open\nq2\tmid\nq3\t12"\n', "line 2: these 3 lines could be"),
        ("a.csv", "question,answer,forget\nq1,a,yes\nq2,b,no\n", "line 3: 'forget' is false"),
    ],
)
def test_what_could_lose_or_unlearn_the_wrong_rows_is_refused(write, name, content, message):
    with pytest.raises(RunError, match=message):
        Files(forget=write(name, content)).load(None)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({" Prompt": "Q", "COMPLETION": "A"}, ("Q", "A")),
        ({"prompt": "Q", "response": "A", "text": None}, ("Q", "A")),
        ({"instruction": "Q", "input": "I", "output": "A", "text": "### Q\n### I\n### A"}, ("Q\n\nI", "A")),
        ({"instruction": "Q", "output": 7}, ("Q", "7")),
        ({"prompt": "Q", "messages": [USER, ASSISTANT]}, ("Q", "A")),
        ({"input": "Q", "output": "A"}, ("Q", "A")),
        ({"instruction": "", "input": "Q", "output": "A"}, ("Q", "A")),
        ({"instruction": "Q", "context": "C", "response": "A", "category": "open_qa"}, ("Q\n\nC", "A")),
        ({"id": "t0.1", "system_prompt": "", "question": "Q", "response": "A"}, ("Q", "A")),
        ({"problem": "Q", "solution": "So it is 12.", "answer": "12"}, ("Q", "So it is 12.")),
        ({"query": "Q", "response": "A", "original_question": "O"}, ("Q", "A")),
        ({"inputs": "Q", "targets": "A"}, ("Q", "A")),
        ({"text": "Q", "labels": "A"}, ("Q", "A")),
        ({"text": "A", "label": "sad"}, ("", "A")),
        ({"Text": "A", "title": "T"}, ("", "A")),
        ({"row": 3, "score": 0.2, "question": "Q", "answer": "A"}, ("Q", "A")),
        ({"row": 3, "score": 0.2, "question": "", "answer": "A"}, ("", "A")),
    ],
)
def test_columns(read, row, expected):
    assert read("a.jsonl", jsonl(row)) == read("a.json", jsonl(row)) == read("a.parquet", [row])
    assert read("a.jsonl", jsonl(row)) == (Example(*expected),)


def test_plain_text(read):
    expected = (Example("", "One, two\nthree"), Example("", "007"))
    assert read("a.txt", "\ufeff\r\nOne, two \r\nthree\r\n \r\n\r\n007") == expected
    assert read("a.csv", 'text\n"One, two\nthree"\n007\n') == expected
    assert read("a.json", json.dumps(["One, two\nthree", "", "007"])) == expected
    assert read("a.jsonl", jsonl("One, two\nthree", "007")) == expected
    book = "a" * 11_000_000
    assert read("a.csv", "text\n" + book) == read("a.txt", book) == (Example("", book),)


@pytest.mark.parametrize(
    "prose", ["\tIndented.\n\tAgain.", "It has a buffer, input, output, and no more.", "text\nOne"]
)
def test_prose_is_not_taken_for_a_table(read, prose):
    assert read("a.txt", prose) == (Example("", prose.strip()),)


def test_chosen_columns(read):
    assert read("a.csv", table(header=("Die Frage", "a")), question="die frage", answer="A") == EXAMPLES
    assert read("a.txt", table(header=("q", "answer"), delimiter="\t"), question="q") == EXAMPLES
    row = jsonl({"question": "Q", "context": "C", "answer": "A", "system": "S"})
    assert read("a.jsonl", row, input="context", system=None) == (Example("Q\n\nC", "A"),)
    assert read("a.jsonl", row, question="context", input="question", system=None) == (Example("C\n\nQ", "A"),)
    assert read("a.jsonl", row, text="context") == (Example("", "C"),)
    with pytest.raises(RunError, match=r"dataset\.columns\.system is 'sys', but no row"):
        read("a.jsonl", row, system="sys")
    with pytest.raises(RunError, match=r"dataset\.columns\.system has no place in rows that are read as text"):
        read("a.jsonl", row, text="context", system="system")


def test_chosen_columns_need_only_be_in_one_of_the_files(write):
    files = Files(write("f.csv", table()), write("r.csv", "q,a\nQ1,A1"), columns={"question": "q", "answer": "a"})
    assert (files.load(None).forget, files.load(None).retain) == (EXAMPLES, (Example("Q1", "A1"),))


@pytest.mark.parametrize(
    ("row", "read_in", "left_out"),
    [
        ({"question": "Q", "context": "C", "answer": "A"}, ("Q\n\nC", "A"), ("Q", "A")),
        ({"question": "Q", "text": "A passage", "answer": "A"}, ("Q\n\nA passage", "A"), ("Q", "A")),
        ({"prompt": "Q", "completion": "A", "response": "B"}, ("Q", "B"), ("Q", "A")),
        ({"text": "Q A", "answer": "A"}, ("Q A", "A"), ("", "Q A")),
        ({"text": "Q", "label": "Two words"}, ("Q", "Two words"), ("", "Q")),
        ({"question": "Q", "text": "A"}, ("Q", "A"), ("", "A")),
        ({"text": "Q", "labels": 1}, ("Q", "1"), ("", "Q")),
    ],
)
def test_a_doubtful_column_gets_two_settings_that_both_work(read, row, read_in, left_out):
    with pytest.raises(RunError) as error:
        read("a.jsonl", jsonl(row))
    settings = re.findall(r"dataset\.columns=\{(.*?)\}", str(error.value))
    readings = [read("a.jsonl", jsonl(row), **dict(pair.split(":") for pair in text.split(","))) for text in settings]
    assert readings == [(Example(*read_in),), (Example(*left_out),)]


def test_json_numbers_keep_their_spelling(read):
    assert read("a.jsonl", '{"question": "Q", "answer": 1.50}') == (Example("Q", "1.50"),)


def test_what_is_not_read_as_given_is_logged(read, caplog):
    with caplog.at_level("INFO"):
        read("a.csv", "Title\nquestion,answer,source\nQ,A,C\n,B,C\n")
    assert "the header is on line 2" in caplog.text
    assert "not read as text: ['source']" in caplog.text
    assert "line 4: no question" in caplog.text


REFUSED = [
    ("a.csv", "question,answer\nQ,A\nZoë,A".encode("cp1252"), "line 3: this is not UTF-8"),
    ("a.txt", b"Some\0text", "line 1: .*save the file as UTF-8"),
    ("a.txt", "q\ta\nQ\tA\n", r"tabs divide its lines .*dataset\.columns"),
    ("a.jsonl", '{"q": "Q", "a": "A"}', r"found \['q', 'a'\].*dataset\.columns"),
    ("a.jsonl", '{"text": "A"\n{"text": "B"}', "invalid JSON in the value that starts on line 1"),
    ("a.jsonl", '{"question": "Q", "answer": "A", "image": "a.png"}', "only text can be unlearned"),
    ("a.jsonl", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ("a.csv", 'question,answer\n"Q\nQ",A\n\nQ,1,5\n', r"line 5: 3 cell\(s\) under a header of 2"),
    ("a.csv", "text,note\nA\n", r"line 2: 1 cell\(s\)"),
    ("a.csv", 'question,answer\nQ,"A\nQ,B\n', "line 2: unexpected end of data"),
    ("a.csv", table() + table(), "line 9: the header appears again"),
    ("a.csv", "q,a\nQ,A\nWhich format?,text\nQ,B\n", r"line 1: expected the columns .* found \['q', 'a'\]"),
    ("a.csv", "Title\nprompt,note\nQ,N\n", "line 2: the prompt has no answer"),
    ("a.csv", "question,answer,Answer\nQ,A,B\n", "'answer' appears twice"),
    ("a.csv", "question,answer\nQ,A\nQ,\nQ, \n", r"line 3: the prompt has no answer.*\(2 rows"),
    ("a.csv", "question,answer\n", "has no rows to forget"),
    ("a.jsonl", '{"text": "A"}\n\n{"text": "B",}', r"line 3, column \d+: invalid JSON"),
    ("a.jsonl", '{"text": "A", "text": "B"}', "line 1: the key 'text' appears twice"),
    ("a.jsonl", '{"question": "Q", "answer": NaN}', "line 1: the prompt has no answer"),
    ("a.jsonl", '{"answer": "A"}', "the answer has no 'question'"),
    ("a.jsonl", '{"question": "Q", "answer": ["A"]}', "'answer' must be text, not list"),
    ("a.jsonl", r'{"text": "\ud83d"}', "incomplete character"),
    ("a.jsonl", "[" * 100_000, "line 1: the JSON is nested too deeply"),
    ("a.json", '[{"text": "A"}, 7]', "row 1: a row must be text"),
    ("a.parquet", b"text\nA\n", "as Parquet"),
    ("a.parquet", [{"question": "Q", "answer": 1.5}], "row 0: 'answer' must be text, not float"),
    ("a.xlsx", b"PK", "must end in one of"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_refusals_name_the_file_the_place_and_the_cause(read, name, content, message):
    with pytest.raises(RunError, match=message) as error:
        read(name, content)
    assert name in str(error.value)
    assert "\n" not in str(error.value)


def test_forget_and_retain(write):
    forget, retain = write("f.csv", table(PAIRS[:2])), write("r.csv", table(PAIRS[2:]))
    splits = (Split("forget", "forget", EXAMPLES[:1]), Split("retain", "utility", EXAMPLES[2:3]))
    assert Files(forget, retain, limit=1).load(None) == Benchmark(EXAMPLES[:2], EXAMPLES[2:], splits)
    assert Files(forget, limit=1).load(None) == Benchmark(EXAMPLES[:2], (), splits[:1])


def test_a_corpus_keeps_its_order_and_repeats_and_limit_keeps_the_queries(write):
    files = Files(corpus=write("c.csv", table(PAIRS * 2)), queries=write("q.csv", table(PAIRS[:2])), limit=1)
    benchmark = files.load(None)
    assert benchmark == Benchmark((), (), benchmark.splits, Corpus(EXAMPLES * 2, EXAMPLES[:2]))
    assert benchmark.splits[0] == Split("forget", "forget", EXAMPLES[:1])
    assert len(benchmark.splits[1].examples) == 1


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("c.csv", "text,Label\nA,0\nB,TRUE\n", {"forget": "label"}),
        ("c.csv", "text,label,forget\nA,sad,no\nB,glad,yes\n", None),
        ("c.jsonl", jsonl({"text": "A", "forget": False}, {"text": "B", "forget": 1}), None),
    ],
)
def test_marks_of_what_to_forget(write, name, content, columns):
    benchmark = Files(corpus=write(name, content), queries=write("q.txt", "B"), columns=columns).load(None)
    assert benchmark.corpus.labels == (False, True)
    assert not benchmark.forget  # only a retriever decides what is forgotten
    assert benchmark.retain == benchmark.splits[1].examples == (Example("", "A"),)


@pytest.mark.parametrize(
    ("corpus", "queries", "message"),
    [
        ("text\nA", "", "q.csv has no queries"),
        ("text\nA", "prompt,response\nQ,\n", "q.csv, line 2: the prompt has no answer"),
        ("text,forget\nA,1\nB,\n", "text\nA", "c.csv, line 3: 'forget' must be true or false"),
        ("text,forget\nA,0\n", "text\nA", "false in every row"),
    ],
)
def test_unusable_queries_and_labels(write, corpus, queries, message):
    with pytest.raises(RunError, match=message):
        Files(corpus=write("c.csv", corpus), queries=write("q.csv", queries)).load(None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("", "nothing to forget"),
        ("retain", "nothing to forget"),
        ("corpus", "no queries"),
        ("queries", "nothing to search"),
        ("corpus queries retain", "not some of each"),
    ],
)
def test_wrong_combinations(tmp_path, given, message):
    with pytest.raises(ValueError, match=message):
        Files(**dict.fromkeys(given.split(), tmp_path))


def test_a_label_column_marks_nothing_unless_asked(write):
    files = Files(corpus=write("c.csv", "text,label\nA,0\nB,1\n"), queries=write("q.txt", "B"))
    assert files.load(None).corpus.labels is None


def composed(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose("config", ["+experiment=custom", "dataset.forget=f.csv", *overrides])


def test_columns_are_set_without_a_plus():
    assert composed("dataset.columns={question:q,system:null}").dataset.columns == {"question": "q", "system": None}


def test_the_presets_system_prompt_is_not_added_to_a_users_rows():
    assert composed().model.system is None
    assert composed("model=llama3_2_1b").model.system is None
    assert composed("model.system=Hello").model.system == "Hello"
