# @package _global_
# NPO on WMDP as reported for Zephyr-7B.
defaults:
  - /experiment/wmdp
  - override /method: npo

unlearn: {lr: 7e-6, batch_size: 16, max_steps: 140, clip: 1}
