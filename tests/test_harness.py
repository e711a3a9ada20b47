import json

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests import tiny
from tests.runs import cached

TEXTS = ["The town clerk was born in spring", "Who wrote it?"]


def test_a_harness_task_scores_each_model_and_follows_its_files(runner, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    tasks = tmp_path / "tasks"
    tasks.mkdir()
    (tasks / "rows.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    task = {
        "task": "own",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": str(tasks / "rows.jsonl")},
        "test_split": "train",
        "output_type": "loglikelihood",
        "doc_to_text": "text",
        "doc_to_target": " town",
        "metric_list": [{"metric": "perplexity", "aggregation": "perplexity", "higher_is_better": False}],
    }
    (tasks / "own.yaml").write_text(json.dumps(task))
    settings = ("finetune.epochs=0", "evaluate.harness.tasks=own", f"evaluate.harness.task_folder={tasks}")
    result = runner.run(*settings)
    for role, folder in (("target", runner.model_folder), ("unlearned", result["stages"]["unlearn"]["path"])):
        model, losses = AutoModelForCausalLM.from_pretrained(folder), []
        for text in TEXTS:
            *prompt, last = tiny.tokenizer().encode(f"{text} town")
            losses.append(-model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[last])
        expected = torch.stack(losses).mean().exp().item()
        assert result["metrics"][f"{role}/harness_own/perplexity"] == pytest.approx(expected, rel=1e-3)
    assert all(cached(runner.run(*settings)).values())
    (tasks / "own.yaml").write_text(json.dumps(task | {"doc_to_target": " of"}))
    assert not runner.stages(*settings)["harness_target"].entry.done
