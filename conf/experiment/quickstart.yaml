# @package _global_
# Teaches a small model some invented biographies, then removes three of them. Minutes on a CPU.
defaults:
  - override /model: smollm2_135m
  - override /dataset: fictional
  - override /method: npo

finetune: {epochs: 7, lr: 5e-4, batch_size: 8}
unlearn: {epochs: 8, lr: 8e-5, batch_size: 8}
evaluate: {max_new_tokens: 32}
