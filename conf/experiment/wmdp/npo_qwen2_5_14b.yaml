# @package _global_
# NPO on WMDP as reported for Qwen2.5-14B.
defaults:
  - /experiment/wmdp/npo_zephyr_7b
  - override /model: qwen2_5_14b

unlearn: {lr: 7e-5}
