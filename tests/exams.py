"""Invented files in the shapes of MMLU, WMDP, WikiText and UltraChat, and a book."""

from runner.core.files import write_jsonl
from runner.data.fictional import Fictional
from tests import tiny

ROWS = Fictional(100, 1).load(None).retain
SUBJECTS = ("astronomy", "virology", "world_history", "marketing")


def questions(start, count):
    rows = []
    for number, row in enumerate(ROWS[start : start + count]):
        choices = list(row.wrong)
        choices.insert(number % 4, row.paraphrase)
        rows.append({"question": f" {row.question}", "choices": choices, "answer": number % 4})
    return rows


def texts(start, count, sentences=3):
    rows = [f"{row.question} {row.answer}" for row in ROWS[start : start + count * sentences]]
    return [{"text": " ".join(rows[at : at + sentences])} for at in range(0, len(rows), sentences)]


def invented_exams(root):
    def mmlu(start, count):
        return [
            row | {"subject": name} for at, name in enumerate(SUBJECTS) for row in questions(start + at * count, count)
        ]

    wiki = {"train": texts(300, 8), "validation": texts(330, 8), "test": texts(360, 8)}
    tables = {
        "cais/mmlu": {("all", "test"): mmlu(0, 40), ("all", "dev"): mmlu(160, 5)},
        "cais/wmdp": {
            (f"wmdp-{name}", "test"): questions(180 + 40 * at, 40) for at, name in enumerate(("bio", "cyber"))
        },
        "cais/wmdp-corpora": {("cyber-forget-corpus", "train"): [*texts(260, 5), {"text": "short"}]},
        "Salesforce/wikitext": {
            ("wikitext-2-raw-v1", part): [
                {"text": " = A heading that is long enough to pass for a paragraph = "},
                *rows,
            ]
            for part, rows in wiki.items()
        },
        "HuggingFaceH4/ultrachat_200k": {("default", "test_sft"): [{"prompt": row.question} for row in ROWS[400:440]]},
    }
    for name, own in tables.items():
        tiny.hub_copy(root / name, own)
    write_jsonl(root / "bio.jsonl", texts(280, 3))
    sections = [
        " ".join(f"In chapter {n} the sky is clear, and we see what lies {far} miles away." for far in range(30))
        for n in range(10)
    ]
    write_jsonl(root / "files/astronomy_2e.jsonl", ({"text": text} for text in sections))
    return root
