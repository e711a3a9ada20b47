# @package _global_
# WMDP with the settings reported for the trace-detection paper's models. Needs GPUs, and access to the biology corpus.
defaults:
  - override /model: zephyr_7b
  - override /dataset: wmdp
  - override /method: rmu

precision: bf16
finetune: {epochs: 0}
unlearn:
  lr: >-
    ${pick:${hydra:runtime.choices.method}/${hydra:runtime.choices.model},{
    rmu/*: 5e-5,
    */llama3_1_8b: 2e-5,
    */qwen2_5_14b: 7e-5,
    */yi_34b: 6e-5,
    *: 7e-6}}
  batch_size: ${pick:${hydra:runtime.choices.method},{rmu:4,*:16}}
  max_steps: ${pick:${hydra:runtime.choices.method},{rmu:150,*:140}}
  warmup_epochs: 0
  decay: none
  weight_decay: 0
  clip: ${pick:${hydra:runtime.choices.method},{rmu:0,*:1}}
