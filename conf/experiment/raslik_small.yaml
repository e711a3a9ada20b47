# @package _global_
# The retrieval comparison on two CPU cores.
defaults:
  - override /model: pythia_70m
  - override /dataset: howdy_alpaca
  - override /method: ga_gdr
  - override /retrieval: raslik

dataset: {alpaca_rows: 400, target_rows: 80, test_rows: 40, max_chars: 200}
finetune: {epochs: 4, lr: 7e-4, batch_size: 8, lora_rank: 16, warmup_epochs: 0.2}
retrieval: {forget_size: 40, only_matches: false}  # the paper compares sets of one size
unlearn: {epochs: 3, lr: 4e-4, batch_size: 8, lora_rank: 16, warmup_epochs: 0}
evaluate: {max_new_tokens: 48}
