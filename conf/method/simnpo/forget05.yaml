# @package _global_
# SimNPO as reported for TOFU's forget05.
defaults:
  - /method/simnpo

name: simnpo
method:
  forget: {weight: 0.1375, beta: 2.5}
