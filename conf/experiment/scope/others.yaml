# @package _global_
# The eta of the paper's Table 7 for all but GD on Llama-3.1-8B. Add model= or method=.
defaults:
  - /experiment/scope

defence: {tuned_scope_weight: 5}
