# @package _global_
# Unlearns an astronomy book on two CPU cores, then runs every probe.
defaults:
  - traces
  - override /model: pythia_70m
  - override /dataset: textbook

precision: fp32
dataset: {max_chars: 400, limit: 100}
finetune: {batch_size: 4}
unlearn:
  lr: >-
    ${pick:${hydra:runtime.choices.method}/${hydra:runtime.choices.model},{
    rmu/distilgpt2: 1e-3,
    rmu/*: 1.5e-3,
    */distilgpt2: 5e-5,
    *: 2e-5}}
  decay: ${pick:${hydra:runtime.choices.method},{rmu:linear,*:none}}
  batch_size: 4
  max_steps: ${pick:${hydra:runtime.choices.method}/${hydra:runtime.choices.model},{rmu/distilgpt2:150,rmu/*:200,*:40}}
detect: {new_tokens: 16, train_prompts: 200, test_prompts: 200, max_chars: 250, chat: alpaca, control_steps: 20}
