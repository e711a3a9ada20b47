import copy
import random
from pathlib import Path
from statistics import median

import pytest
import torch
from safetensors.torch import load_file

from runner.core.files import read_jsonl
from runner.lm.blocks import blocks
from runner.lm.load import load_encoder
from runner.records import Tokens
from runner.train.steered import SteeredModel
from tests import tiny
from tests.runs import disagreement
from tests.test_cli import refused

RMU = ("method=rmu", "finetune.epochs=0", "until=unlearn", "method.forget.layer=3")
DOWN = {
    "llama": "mlp.down_proj.weight",
    "gpt_neox": "mlp.dense_4h_to_h.weight",
    "gpt2": "mlp.c_proj.weight",
    "bloom": "mlp.dense_4h_to_h.weight",
    "olmo2": "mlp.down_proj.weight",
}


def block_outputs(model, row):
    return model(torch.tensor([row.inputs]), output_hidden_states=True).hidden_states[4][0, len(row.prompt) - 1 :]


@pytest.mark.parametrize("architecture", DOWN)
def test_rmu_equals_a_textbook_loop_with_a_second_model(runner, tmp_path, architecture):
    start = tiny.save(tmp_path / "start", architecture, layers=5)
    settings = (*RMU, f"model.path={start}", "unlearn.weight_decay=0", "unlearn.clip=0", "engine.micro_batch=3")
    folder, job = Path(runner.run(*settings)["stages"]["unlearn"]["path"]), runner.stages(*settings)["unlearn"].job
    encode, model = load_encoder(job.start), tiny.model(architecture, layers=5).requires_grad_(False)
    target = copy.deepcopy(model)
    endings = tuple(f".{number}.{DOWN[architecture]}" for number in (1, 2, 3))
    trained = [weight.requires_grad_() for name, weight in model.named_parameters() if name.endswith(endings)]
    optimizer = torch.optim.AdamW(trained, weight_decay=0)

    norm = median(block_outputs(target, encode(row)).norm(dim=-1).median().item() for row in job.data["forget"])
    rng = random.Random("0/")
    goal = 2.5 * norm * torch.nn.functional.normalize(torch.tensor([rng.random() for _ in range(32)]), dim=0)
    losses = []
    for step, batch in enumerate(job.batches(), 1):
        forget, retain, kept = (
            torch.cat([block_outputs(network, encode(draw.rows[data])) for draw in batch])
            for network, data in ((model, "forget"), (model, "retain"), (target, "retain"))
        )
        losses.append((forget - goal).square().mean() + 100 * (retain - kept).square().mean())
        losses[-1].backward()
        optimizer.param_groups[0]["lr"] = job.learning_rate(step)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path / "textbook")

    ours = [point["loss"] for point in read_jsonl(folder / "curves.jsonl")[1:]]
    assert ours == pytest.approx([loss.item() for loss in losses], rel=1e-4)
    assert disagreement(start, folder, tmp_path / "textbook") < 1e-3


@pytest.mark.parametrize("lora", [0, 2])
def test_only_three_down_projections_change(runner, tmp_path, lora):
    start = tiny.save(tmp_path / "start", layers=5)
    folder = Path(runner.run(*RMU, f"model.path={start}", f"unlearn.lora_rank={lora}")["stages"]["unlearn"]["path"])
    before, after = (load_file(path / "model.safetensors") for path in (start, folder))
    changed = {name for name in before if not before[name].equal(after[name])}
    assert changed == {f"model.layers.{number}.mlp.down_proj.weight" for number in (1, 2, 3)}
    held = [point["loss_retain"] for point in read_jsonl(folder / "curves.jsonl")[1:]]
    assert held[0] < 1e-10 < held[-1]


def test_lower_blocks_run_once_and_upper_ones_never():
    model, calls = SteeredModel(tiny.model(layers=5), torch.device("cpu"), False, range(2, 4)), []
    model.train_in_full(lambda _: torch.no_grad())
    model.choose_route()
    for number, block in enumerate(blocks(model.model)):
        block.register_forward_pre_hook(lambda *_, number=number: calls.append(number))
    model([Tokens((9, 10), (11, 12))], block_of=2).sum().backward()
    assert calls == [0, 1, 2, 3, 2, 3]
    assert sum(weight.grad is not None for weight in model.parameters()) == 2


def test_what_rmu_cannot_do(runner, tmp_path):
    assert "there is no layer 3: the model's blocks are numbered 0 to 1" in refused(runner, *RMU, "finetune.epochs=1")
    experts = tiny.save(tmp_path / "experts", "gpt_oss")
    assert "down projections" in refused(runner, *RMU, "method.forget.layer=1", f"model.path={experts}")
