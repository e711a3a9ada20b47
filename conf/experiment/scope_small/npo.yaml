# @package _global_
# NPO at the rate that we tuned for it. The same rate suits method=idk.
defaults:
  - /experiment/scope_small
  - override /method: npo

unlearn: {lr: 4e-5}
