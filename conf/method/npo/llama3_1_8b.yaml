# @package _global_
# NPO as reported for Llama-3.1-8B on WMDP.
defaults:
  - /method/npo

name: npo
method:
  retain: {weight: 2.0}
