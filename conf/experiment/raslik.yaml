# @package _global_
# The retrieval comparison on all of Alpaca. Needs GPUs. The paper's fragment gives no training
# settings, so these are ours, and they have never been tried at this scale.
defaults:
  - override /model: olmo2_7b
  - override /dataset: howdy_alpaca
  - override /method: ga_gdr
  - override /retrieval: raslik

precision: bf16
model: {max_length: 1024}
finetune: {epochs: 3, lr: 3e-4, batch_size: 32, lora_rank: 8, warmup_epochs: 0.1}
retrieval: {forget_size: 2000, only_matches: false}  # the paper compares sets of one size
unlearn: {epochs: 2, lr: 1e-5, batch_size: 32, lora_rank: 8, warmup_epochs: 0.1}
