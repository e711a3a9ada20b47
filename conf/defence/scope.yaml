# @package _global_
# Scope-aware unlearning, with the eta of the paper's Table 7. That of Pythia-70M is ours.
scope:
  weight: >-
    ${pick:${hydra:runtime.choices.dataset}/${hydra:runtime.choices.model}/${hydra:runtime.choices.method}/${oc.select:dataset.split,all},{
    tofu/llama3_1_8b/*gd*/forget05: 2,
    tofu/llama3_1_8b/*gd*/forget10: 12,
    rwku/*/npo/*: 40,
    rwku/*: 10,
    */pythia_70m/*: 2,
    *: 5}}
