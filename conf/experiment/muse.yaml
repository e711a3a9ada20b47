# @package _global_
# MUSE, from its authors' Llama-2-7B checkpoints. Needs GPUs.
defaults:
  - override /model: llama2_7b
  - override /dataset: muse

precision: bf16
model:
  path: muse-bench/MUSE-${dataset.corpus}_target
  tokenizer: meta-llama/Llama-2-7b-hf
  max_length: 2048
finetune: {epochs: 0}
unlearn: {warmup_epochs: 0, decay: none}
evaluate:
  retained_model: muse-bench/MUSE-${dataset.corpus}_retrain
engine: {micro_batch: 2}
