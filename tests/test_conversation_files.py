import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from runner.data.files import Files
from runner.errors import RunError
from runner.records import Example, Turn


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def shared(*turns):
    return [{"from": role, "value": value} for role, value in turns]


def text(*texts):
    return [{"type": "text", "text": text} for text in texts]


S, Q1, Q2 = say("system", "S"), say("user", "Q1"), say("user", "Q2")
A1, A2 = say("assistant", "A1"), say("assistant", "A2")
CHAT = Example.of_conversation([Turn(**message) for message in (S, Q1, A1, Q2, A2)])
CHATS = [
    {"messages": [S, Q1, A1, Q2, A2]},
    {"messages": [S, Q1, A1, Q2, A2], "system": "S", "prompt": "Q1", "tools": "[]"},
    {"messages": [S, Q1, A1, Q2, A2, say("user", "Thanks"), say("assistant", "")]},
    {"messages": [Q1, A1, Q2, say("Assistant", text("A", "2"), weight=1, tool_calls=None)], "system": text("S")},
    {"conversations": shared(("human", "Q1"), ("gpt", "A1"), ("user", "Q2"), ("model", "A2")), "system": "S"},
    {"messages": [say("system", None), Q1, A1, Q2, A2], "system": "S"},
    {"conversations": ["Q1", "A1", "Q2", "A2"], "System Prompt": "S"},
    {"conversation": [{"system": "S", "input": "Q1", "output": "A1"}, {"input": "Q2", "output": "A2"}]},
    {"prompt": [S, Q1, A1, Q2], "completion": [A2]},
    {"prompt": [S, Q1, A1, Q2], "completion": "A2"},
    {"prompt": "Q1", "completion": [A1, Q2, A2], "system": "S"},
    {"prompt": "Q1", "response": [S, Q1, A1, Q2, A2]},
    {"system": "S", "history": [["Q1", "A1"]], "instruction": "Q2", "input": "", "output": "A2"},
    {"system_prompt": "S", "history": [Q1, A1], "question": "Q2", "response": "A2"},
]

ARGUMENTS = {"street": "007", "number": 12, "radius": 1.5, "exact": True}
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer", "minimum": 1}}}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": ARGUMENTS}}
RESULT = say("tool", "Found", tool_call_id="c1")
AGENT = {"messages": [Q1, say("assistant", "", reasoning_content="T", tool_calls=[CALL]), RESULT, A1], "tools": TOOLS}
SPELLED_CALL = CALL | {"function": {"name": "find", "arguments": json.dumps(ARGUMENTS)}}
BLOCKS = [{"type": "thinking", "thinking": "T"}, {"type": "tool_use", "id": "c1", "name": "find", "input": ARGUMENTS}]
AGENTS = [
    AGENT,
    {"messages": [Q1, say("assistant", None, reasoning="T", tool_calls=[SPELLED_CALL]), RESULT, A1], "tools": TOOLS},
    {
        "messages": [
            Q1,
            {"role": "assistant", "thinking": "T", "function_call": CALL},
            RESULT | {"role": "function"},
            A1,
        ],
        "functions": json.dumps(TOOLS),
    },
    {
        "messages": [
            Q1,
            say("assistant", BLOCKS),
            say("user", [{"type": "tool_result", "tool_use_id": "c1", "content": text("Found")}]),
            A1,
        ],
        "tools": [{"name": "find", "input_schema": SCHEMA}],
    },
]


@pytest.fixture
def read(tmp_path):
    def read(*rows, name="a.jsonl", spell=json.dumps, **columns):
        path = tmp_path / name
        if path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)
        elif path.suffix == ".csv":
            cells = [[cell if isinstance(cell, str) else spell(cell) for cell in row.values()] for row in rows]
            with path.open("w") as file:
                csv.writer(file).writerows([list(rows[0]), *cells])
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return Files(path, columns=columns).load(None).forget

    return read


@pytest.mark.parametrize("row", CHATS)
def test_every_spelling_of_a_chat_is_the_same_example(read, row):
    assert read(row) == (CHAT,)


@pytest.mark.parametrize("spell", [json.dumps, repr])
@pytest.mark.parametrize("row", [CHATS[0], CHATS[4], CHATS[8], CHATS[12]])
def test_turns_in_a_csv_cell(read, row, spell):
    assert read(row, name="a.csv", spell=spell) == (CHAT,)


def test_turns_with_no_column_or_under_another_name(read):
    assert read([S, Q1, A1, Q2, A2]) == read({"dialog": [S, Q1, A1, Q2, A2]}, messages="dialog") == (CHAT,)
    assert read({"s": "S", "h": [Q1, A1], "q": "Q2", "a": "A2"}, system="s", history="h", question="q", answer="a") == (
        CHAT,
    )


@pytest.mark.parametrize("row", AGENTS)
def test_tool_use_reaches_the_template_in_one_form_with_its_numbers(read, row):
    assert read(row)[0].as_row == AGENT
    assert read(row) == read(AGENT)


def test_sharegpt_tool_use(read):
    call = json.dumps({"name": "find", "arguments": ARGUMENTS})
    turns = shared(("human", "Q1"), ("function_call", call), ("observation", {"found": 1}), ("gpt", "A1"))
    called = say("assistant", "", tool_calls=[{"type": "function", "function": CALL["function"]}])
    (example,) = read({"conversations": turns, "tools": json.dumps(TOOLS)})
    assert example.as_row == {"messages": [Q1, called, say("tool", '{"found": 1}'), A1], "tools": TOOLS}


def test_parquets_padding_is_removed_and_a_null_in_json_is_kept(read):
    def calling(arguments):
        call = {"function": {"name": "ping", "arguments": arguments}}
        tool = {"function": {"name": "ping", "parameters": {"properties": {"host": {"type": "string"}}}}}
        return {"messages": [Q1, say("assistant", "", tool_calls=[call])], "tools": [tool]}

    rows = (AGENT, calling({"host": "a"}))
    assert [example.as_row for example in read(*rows, name="a.parquet")] == [example.as_row for example in read(*rows)]
    assert '{"host": null}' in read(calling({"host": None}))[0].answer


def test_a_turn_with_no_weight_or_no_text_is_only_context(read):
    for skipped in (A1 | {"weight": 0}, say("assistant", None)):
        (example,) = read({"messages": [Q1, skipped, Q2, A2]})
        assert [exchange.answer for exchange in example.exchanges] == ["A2"]
        assert len(example.turns) == 4


def test_reasoning_in_a_column(read):
    (example,) = read({"question": "Q1", "Complex_CoT": "T", "response": "A1"}, reasoning="complex_cot")
    assert example.turns == (Turn("user", "Q1"), Turn("assistant", "A1", "T"))


def test_turns_after_the_last_answer_are_counted(read, caplog):
    assert read({"messages": [Q1, A1]}, {"messages": [Q1, A1, Q2]}) == (Example("Q1", "A1"),) * 2
    assert "line 2: turns after the last answer have nothing to score, in 1 row" in caplog.text


def test_what_retrieval_writes_reads_back(read):
    rows = [
        *CHATS,
        *AGENTS,
        {"messages": [say("developer", "D"), Q1 | {"name": "Ada"}, A1 | {"weight": 0}, Q2, say("assistant", ""), A2]},
        {"messages": [say("system", ""), say("user", ""), A1]},
        {"question": json.dumps([Q1]), "answer": json.dumps([A1])},
        {"text": "Plain"},
    ]
    examples = read(*rows)
    assert read(*({"row": 1, "score": 0.5, **example.as_row} for example in examples)) == examples


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [say("user", [*text("Q"), {"type": "image_url", "image_url": {}}]), A1]}, "type 'image_url'"),
        ({"messages": [say("user", [{"type": "input_audio"}]), A1]}, "type 'input_audio'"),
        ({"messages": [Q1, A1, say("tool", [{"type": "image"}]), A2]}, "type 'image'"),
        ({"messages": [Q1 | {"images": ["a.png"]}, A1]}, "a turn has 'images'"),
        ({"messages": [Q1, A1], "images": ["a.png"]}, "the row has 'images'"),
        ({"messages": [S, Q1]}, "no answer from the assistant"),
        ({"messages": [say("Ada", "Q"), say("Bo", "A")]}, "the role 'Ada'"),
        ({"messages": [{"from": "human", "said": "Q"}, A1]}, "needs a role and content"),
        ({"messages": "Q"}, "must be a list of turns"),
        ({"messages": [Q1, A1 | {"tool_calls": [{}]}]}, "a tool call must be"),
        ({"messages": [Q1, A1], "tools": "hammer"}, "list of JSON schemas"),
        ({"messages": [S, Q1, A1], "system": "Other"}, "'system' and the system turn differ"),
        ({"messages": [Q1, A1, Q2], "chosen": A2}, r"'chosen' may be part of .*dataset\.columns"),
        ({"messages": [Q1, A1], "documents": [{"text": "D"}]}, r"'documents' may be part of .*dataset\.columns"),
        ({"question": "Q", "answer": "A", "thinking": "T"}, "reasoning:thinking"),
        ({"history": [["Q1", "A1"]], "instruction": "Q2", "output": ""}, "the prompt has no answer"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, row, message):
    with pytest.raises(RunError, match=f"a.jsonl, line 1: .*{message}"):
        read(row)
