# @package _global_
# Unlearns an astronomy book on two CPU cores, then runs every probe.
defaults:
  - traces
  - override /model: pythia_70m
  - override /dataset: textbook

precision: fp32
dataset: {max_chars: 400, limit: 60}
finetune: {batch_size: 4}
unlearn:
  lr: ${pick:${hydra:runtime.choices.method},{rmu:5e-4,*:1e-5}}
  batch_size: 4
  max_steps: ${pick:${hydra:runtime.choices.method},{rmu:100,*:40}}
detect: {new_tokens: 16, train_prompts: 200, test_prompts: 200, max_chars: 250, chat: alpaca, control_steps: 20}
