# @package _global_
# Scope-aware unlearning. The weight is the one that the experiment was tuned with, or else the paper's usual eta.
scope:
  weight: ${oc.select:defence.tuned_scope_weight,5}
