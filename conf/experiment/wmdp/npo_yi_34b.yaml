# @package _global_
# NPO on WMDP as reported for Yi-34B.
defaults:
  - /experiment/wmdp/npo_zephyr_7b
  - override /model: yi_34b

unlearn: {lr: 6e-5}
