"""Puts a new LoRA adapter on a model."""

from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from runner.lm.blocks import expert_weights, linear_layers
from runner.lm.model import LanguageModel
from runner.train.steered import SteeredModel
from runner.train.training import Recipe


def add_adapter(model: LanguageModel, recipe: Recipe, revision: str | None) -> Any:
    """On every linear layer and expert of the text part; for RMU, only on the projections that it trains."""
    layers, experts = linear_layers(model.model), list(expert_weights(model.model))
    if isinstance(model, SteeredModel):
        layers, experts = {name: layer for name, layer in layers.items() if layer in model.down_projections}, []
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=recipe.lora_rank,
        lora_alpha=recipe.lora_alpha or 2 * recipe.lora_rank,
        target_modules=list(layers),
        target_parameters=experts or None,
    )
    torch.manual_seed(recipe.seed)  # adapters are drawn on the CPU, so they are the same on any hardware
    adapted = get_peft_model(model.model, config, revision=revision)
    # PEFT shortens the names to "up_proj" and the like, which on loading it would take to mean the experts too.
    adapted.active_peft_config.target_modules = set(layers)
    return adapted
