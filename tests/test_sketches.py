import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import normalize

from runner.lm.model import LanguageModel
from runner.retrieval import index
from runner.retrieval.retriever import Sketch
from runner.retrieval.sketching import Sketcher
from runner.train.adapter import add_adapter
from tests import plain, tiny
from tests.test_checkpoints import MIXTURES, build
from tests.test_fast_path import random_rows


def model_of(architecture, rank):
    model = tiny.model(architecture)
    if rank:
        get_peft_model(model, LoraConfig(r=rank, target_modules="all-linear", init_lora_weights=False))
    return model.eval()


def sketcher_of(model, size, normalize_tensors=True, seed=0):
    wrapped = LanguageModel(model, torch.device("cpu"))
    wrapped.choose_route()
    return Sketcher(wrapped, Sketch(size, normalize_tensors, seed))


def autograd(architecture, rank, sketcher, row):
    """The row's gradient for each probed layer as [outputs, inputs], from a second copy of the model."""
    reference = model_of(architecture, rank)
    plain.token_nll(reference, row).mean().backward()
    names = {layer: name for name, layer in sketcher._model.model.named_modules()}
    layers = [reference.get_submodule(names[probe.layer]) for probe in sketcher.probes]
    return [layer.weight.grad if isinstance(layer, torch.nn.Linear) else layer.weight.grad.T for layer in layers]


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("normalize_tensors", [True, False])
@pytest.mark.parametrize("rank", [2, 0], ids=["lora", "factored"])
@pytest.mark.parametrize("architecture", ["llama", "gpt_neox", "gpt2", "bloom"])
def test_batched_sketches_equal_one_at_a_time_autograd(architecture, rank, normalize_tensors):
    sketcher, rows = sketcher_of(model_of(architecture, rank), 256, normalize_tensors), random_rows()[4:]
    for row, sketch in zip(rows, sketcher(rows), strict=True):
        expected = torch.zeros(256)
        for probe, gradient in zip(sketcher.probes, autograd(architecture, rank, sketcher, row), strict=True):
            entries = (gradient if rank else probe.left.T @ gradient @ probe.right).flatten()
            expected.index_add_(
                0, probe.bins, probe.signs * (normalize(entries, dim=0) if normalize_tensors else entries)
            )
        torch.testing.assert_close(sketch, normalize(expected, dim=0), atol=1e-4, rtol=0)
    assert all(parameter.grad is None for parameter in sketcher._model.parameters())


@pytest.mark.parametrize("rank", [2, 0], ids=["lora", "factored"])
@pytest.mark.parametrize("kind", [*MIXTURES, "llava"])
def test_sketches_reach_experts_and_leave_out_a_vision_tower(kind, rank):
    model, rows = build(kind), random_rows()[4:8]
    if rank:
        add_adapter(LanguageModel(model, "cpu"), SimpleNamespace(lora_rank=rank, lora_alpha=None, seed=0), None)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.1)
    sketcher = sketcher_of(model, 256)
    sketches, weights = sketcher(rows), [probe.weight for probe in sketcher.probes]
    names = {weight: name for name, weight in model.named_parameters()}
    assert sum(".experts." in names[weight] for weight in weights) == (kind in MIXTURES) * (8 if rank else 4)

    model.set_attn_implementation("eager")
    model.requires_grad_()
    for row, sketch in zip(rows, sketches, strict=True):
        expected = torch.zeros(256)
        gradients = torch.autograd.grad(plain.token_nll(model, row).mean(), weights)  # fails on an unused weight
        for probe, gradient in zip(sketcher.probes, gradients, strict=True):
            entries = (gradient if rank else probe.left.T @ gradient.flatten(0, -2) @ probe.right).flatten()
            expected.index_add_(0, probe.bins, probe.signs * normalize(entries, dim=0))
        torch.testing.assert_close(sketch, normalize(expected, dim=0), atol=1e-4, rtol=0)


def test_bins_are_equal():
    sketcher = sketcher_of(model_of("llama", 2), 100)
    counts = torch.cat([probe.bins for probe in sketcher.probes]).bincount()
    assert (len(counts), counts.max() - counts.min()) == (100, 1)


@pytest.mark.parametrize("rank", [2, 0])
@pytest.mark.parametrize("factor", [-1, 0])
def test_a_negated_gradient_negates_the_sketch_and_a_zero_one_gives_zero(rank, factor):
    model, rows = model_of("llama", rank), random_rows()
    sketcher = sketcher_of(model, 256)
    before = sketcher(rows)
    model.lm_head.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * factor,))
    torch.testing.assert_close(sketcher(rows), before * factor)


@pytest.mark.parametrize("rank", [32, 0], ids=["lora", "factored"])
def test_the_cosine_error_falls_as_the_root_of_the_size(rank):
    model, rows = model_of("llama", rank), random_rows()[:10]
    sketcher = sketcher_of(model, 64)
    gradients = [autograd("llama", rank, sketcher, row) for row in rows]
    exact = normalize(
        torch.stack([torch.cat([normalize(part.flatten(), dim=0) for part in parts]) for parts in gradients])
    )
    sizes = [56, 224, 896]
    assert sizes[-1] < exact.shape[1] / 10

    def error(size):
        sketches = torch.stack([Sketcher(sketcher._model, Sketch(size, True, seed))(rows) for seed in range(12)])
        return float((sketches @ sketches.mT - exact @ exact.T).square().mean().sqrt())

    slope = np.polyfit([math.log(size) for size in sizes], [math.log(error(size)) for size in sizes], 1)[0]
    assert slope == pytest.approx(-0.5, abs=0.1)


def test_a_scan_in_blocks_is_a_matrix_product(monkeypatch):
    monkeypatch.setattr(index, "BLOCK_VALUES", 64 * 5)
    rng = np.random.default_rng(0)
    rows, queries = rng.normal(size=(23, 64)).astype(np.float16), rng.normal(size=(3, 64)).astype(np.float16)
    np.testing.assert_allclose(index.scan(rows, queries), queries.astype(float) @ rows.astype(float).T, atol=1e-4)
