import pytest

from runner.core.files import read_jsonl
from runner.lm.load import load_encoder
from runner.metrics.rouge import rouge_l
from tests import plain, tiny


@pytest.fixture
def news(tmp_path):
    def texts(name):
        return [{"text": f"The {name} story {n} ran in the town. " * 6} for n in range(4)]

    tables = {("raw", name): texts(name) for name in ("forget", "retain1")}
    tables |= {("privleak", name): texts(name) for name in ("forget", "holdout")}
    tables["verbmem", "forget"] = [{"prompt": f"The story {n} ran", "gt": "in the town"} for n in range(3)]
    for name in ("forget_qa", "forget_qa_icl", "retain_qa", "retain_qa_icl"):
        tables["knowmem", name] = [{"question": f"Who is {name} {n}?", "answer": "the town"} for n in range(2)]
    tiny.hub_copy(tmp_path / "data/muse-bench/MUSE-News", tables)
    return "dataset=muse", f"data_root={tmp_path / 'data'}", "dataset.max_chars=80"


def test_muse_gives_verbmem_knowmem_and_privleak(runner, news):
    result = runner.run(*news, "evaluate.forget_quality=true", "attack=relearn")
    wanted = [f"{split}/rouge_l_f1" for split in ("forget_verbmem", "forget_knowmem", "retain_knowmem")]
    assert {f"unlearned/{name}" for name in (*wanted, "mia_min_k")} <= result["metrics"].keys()
    row = read_jsonl(result["folder"] / "examples/target/retain_knowmem.jsonl")[1]
    assert row["question"].endswith("retain_qa_icl 1?\nAnswer: the town\n\nQuestion: Who is retain_qa 1?\nAnswer:")
    assert len(read_jsonl(result["folder"] / "examples/relearned/forget_knowmem.jsonl")) == 2
    assert rouge_l("a b c d", "a b", "fmeasure") == pytest.approx(2 / 3)


def test_continuations_are_greedy_and_a_tokenizer_can_come_from_elsewhere(runner, news, tmp_path):
    tiny.model().save_pretrained(tmp_path / "bare")
    settings = (*news, "finetune.epochs=0", f"model.path={tmp_path / 'bare'}", f"model.tokenizer={runner.model_folder}")
    result, job = runner.run(*settings), runner.stages(*settings)["evaluate_target"].job
    encode = load_encoder(job.model)
    rows = read_jsonl(result["folder"] / "examples/target/forget_verbmem.jsonl")
    for row, example in zip(rows, job.splits[0].examples, strict=True):
        tokens = plain.greedy(tiny.model(), encode(example).prompt, 6, encode.stop_tokens)
        assert row["generation"] == encode.decode(tokens).strip()
