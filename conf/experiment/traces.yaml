# @package _global_
# Unlearns WMDP, then runs every probe.
defaults:
  - wmdp
  - override /probe: [perplexity, text, activation, spectral, forget_data]
