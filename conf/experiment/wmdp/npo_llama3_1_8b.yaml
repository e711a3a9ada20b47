# @package _global_
# NPO on WMDP as reported for Llama-3.1-8B.
defaults:
  - /experiment/wmdp/npo_zephyr_7b
  - override /model: llama3_1_8b
  - override /method: npo/llama3_1_8b

unlearn: {lr: 2e-5}
