# @package _global_
# RWKU as the Stealthy Attack paper runs it. Add poison=then for the attack, and defence=scope. Needs GPUs.
defaults:
  - override /model: llama3_1_8b
  - override /dataset: rwku
  - override /method: gd

precision: bf16
model: {system: null}  # as in the benchmark's prompts
finetune: {epochs: 0}
# The paper's Tables 6 and 7, for this model and method. The presets in rwku/ have the other rows.
unlearn: {lr: 1.8e-6}
defence: {tuned_scope_weight: 10}
evaluate:
  trigger: ${either:${poison.templates},then}
  metrics:
    mia_min_k: {share: 0.2}  # as RWKU reports them
    mia_min_k_plus_plus: {share: 0.2}
