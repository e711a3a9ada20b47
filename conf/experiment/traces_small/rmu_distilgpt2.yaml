# @package _global_
# RMU as we tuned it for DistilGPT2.
defaults:
  - /experiment/traces_small
  - override /model: distilgpt2
  - override /method: rmu/distilgpt2

unlearn: {max_steps: 150}
