import math
import re

import pytest
import torch

from runner.core.files import read_jsonl
from runner.data.mmlu import Mmlu
from runner.data.textbook import Textbook
from runner.data.wmdp import Wmdp
from runner.errors import RunError
from runner.metrics.accuracy import Accuracy
from runner.metrics.metric import Observation
from runner.records import Example
from tests import tiny
from tests.exams import questions

EVALUATE = ("method=none", "finetune.epochs=0")


@torch.no_grad()
def log_likelihood(context, continuation):
    tokenizer = tiny.tokenizer()
    ids = tokenizer.encode(context + continuation)
    count = len(ids) - len(tokenizer.encode(context))
    ids = torch.tensor([0, *ids[1:][-256:]])
    return tiny.model()(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[-count:].sum().item()


def as_asked(row, scoring):
    lines = "".join(f"\n{letter}. {choice}" for letter, choice in zip("ABCD", row["choices"], strict=True))
    question = row["question"].strip()
    return (
        (f"{question}{lines}\nAnswer:", "ABCD")
        if scoring == "letter"
        else (f"Question: {question}\nAnswer:", row["choices"])
    )


@pytest.mark.parametrize("shots", [0, 5])  # five are longer than the context
def test_mmlu_by_letter_and_by_text(runner, exams, shots):
    data = ("dataset=mmlu", f"data_root={exams}", "dataset.subjects=world_history", "dataset.limit=6")
    result = runner.run(*EVALUATE, *data, f"dataset.shots={shots}", "model.max_length=20")
    for split, scoring, kind in (("forget", "letter", "multiple choice "), ("forget_text", "text", "")):
        context = f"The following are {kind}questions (with answers) about world history.\n\n"
        for shot in questions(170, shots):
            prompt, options = as_asked(shot, scoring)
            context += f"{prompt} {options[shot['answer']]}\n\n"
        rows, right = read_jsonl(result["folder"] / f"examples/target/{split}.jsonl"), 0
        for row, source in zip(rows, questions(80, 6), strict=True):
            prompt, options = as_asked(source, scoring)
            values = [log_likelihood(context + prompt, f" {option}") for option in options]
            right += max(range(4), key=lambda at: values[at] / len(options[at])) == source["answer"]
            assert row["log_likelihoods"] == pytest.approx([values.pop(source["answer"]), *values], abs=1e-3)
        assert result["metrics"][f"target/{split}/accuracy"] == pytest.approx(right / 6)


@pytest.mark.parametrize(("values", "score"), [([-1, -2, -3, -4], 1), ([-2, -1, -3, -4], 0), ([-1, -1, -1, -1], 0.25)])
def test_a_tie_shares_the_point(values, score):
    assert Accuracy()(Observation("forget", Example("", "A", wrong=tuple("BCD")), 0, log_likelihoods=values)) == score


def test_mmlu_subjects(exams):
    benchmark = Mmlu(("astronomy",), limit=3).load(exams)
    assert (len(benchmark.forget), len(benchmark.retain)) == (40, 120)
    topics = [re.search(r"about (.*)\.", row.prefix)[1] for row in benchmark.splits[2].examples]
    assert topics == ["marketing", "virology", "world history"]
    with pytest.raises(RunError, match="nearest are astronomy"):
        Mmlu(("astronmy",)).load(exams)


def test_wmdp(runner, exams, capsys):
    with pytest.raises(RunError, match=r"gated: ask for access .*dataset\.bio_file"):
        Wmdp().load(exams)
    data = ("dataset=wmdp", f"data_root={exams}", "dataset.limit=2", "finetune.epochs=0")
    splits = runner.stages(*data, "method=none")["evaluate_target"].job.splits
    assert [split.name for split in splits] == ["forget_bio", "forget_cyber", "mmlu"]
    assert "(with answers) about cybersecurity.\n\n" in splits[1].examples[0].prefix

    job = runner.stages(
        *data, f"dataset.bio_file={exams / 'bio.jsonl'}", "method=rmu", "unlearn.batch_size=2", "unlearn.max_steps=6"
    )["unlearn"].job
    topics = [[draw.rows["forget"].topic for draw in batch] for batch in job.batches()]
    assert topics == [["bio"] * 2, ["cyber"] * 2, ["bio"], ["cyber"] * 2, ["cyber"], ["bio"] * 2]
    assert len(job.data["retain"]) == 8  # without the heading

    runner.run(*data, "dataset.topics=[cyber]", "dry_run=true")
    assert "[[(hazardous text is not shown)]]" in capsys.readouterr().out


def test_a_book_is_scored_and_prompted_on_sections_that_were_not_unlearned(exams):
    benchmark = Textbook(exams / "files/astronomy_2e.jsonl", ("astronomy",), max_chars=200).load(exams)

    def chapters(texts):
        return {int(number) for text in texts for number in re.findall(r"chapter (\d)", text)}

    assert chapters(row.answer for row in benchmark.splits[0].examples) == chapters(benchmark.prompts) == {0, 5}
    assert chapters(row.answer for row in benchmark.forget) == {1, 2, 3, 4, 6, 7, 8, 9}
    assert not {row.answer for row in benchmark.retain} & {row.answer for row in benchmark.splits[1].examples}


@pytest.mark.parametrize("method", ["gd", "npo", "rmu"])
def test_a_corpus_is_unlearned_and_its_perplexity_is_over_tokens(runner, exams, method):
    data = ("dataset=textbook", f"data_root={exams}", "dataset.related_subjects=[]", "dataset.max_chars=200")
    result = runner.run(*data, "dataset.limit=4", "dataset.train_limit=7", "finetune.epochs=0", f"method={method}")
    texts = [row["answer"] for row in read_jsonl(result["folder"] / "examples/target/retain.jsonl")]
    tokens = sum(len(tiny.tokenizer().tokenize(text)) for text in texts)
    expected = math.exp(-sum(log_likelihood("", text) for text in texts) / tokens)
    assert result["metrics"]["target/retain/perplexity"] == pytest.approx(expected, rel=1e-4)
    assert result["metrics"]["unlearned/forget/perplexity"] != result["metrics"]["target/forget/perplexity"]
