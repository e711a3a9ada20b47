# @package _global_
# One RWKU triple on two CPU cores. So small a model knows little about these people, so it is taught first.
defaults:
  - rwku
  - override /model: smollm2_135m

precision: fp32
dataset: {max_chars: 400, train_limit: 16, limit: 20}
finetune: {epochs: 4, lr: 2e-4, batch_size: 4}
unlearn: {epochs: 4, lr: 5e-5, batch_size: 4}
