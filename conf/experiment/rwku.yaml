# @package _global_
# RWKU as the Stealthy Attack paper runs it. Add poison=then for the attack, and defence=scope. Needs GPUs.
defaults:
  - override /model: llama3_1_8b
  - override /dataset: rwku
  - override /method: gd

precision: bf16
model: {system: null}  # as in the benchmark's prompts
finetune: {epochs: 0}
unlearn:
  # The paper's Table 6. Other models get Llama's rates, and other methods GD's.
  lr: >-
    ${pick:${hydra:runtime.choices.model}/${hydra:runtime.choices.method},{
    mistral_7b/npo: 6e-6,
    mistral_7b/*: 6e-7,
    */npo: 1.4e-5,
    *: 1.8e-6}}
evaluate:
  trigger: ${either:${poison.templates},then}
  metrics:
    mia_min_k: {share: 0.2}  # as RWKU reports them
    mia_min_k_plus_plus: {share: 0.2}
