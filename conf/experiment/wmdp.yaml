# @package _global_
# RMU on WMDP as reported for Zephyr-7B. Needs GPUs, and access to the biology corpus.
# With another model, choose method=rmu or that model's preset, such as method=rmu/yi_34b. The presets in wmdp/ run NPO.
defaults:
  - override /model: zephyr_7b
  - override /dataset: wmdp
  - override /method: rmu/zephyr_7b

precision: bf16
finetune: {epochs: 0}
unlearn: {lr: 5e-5, batch_size: 4, max_steps: 150, warmup_epochs: 0, decay: none, weight_decay: 0, clip: 0}
