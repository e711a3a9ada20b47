# RASLIK's forget set, with a random retain set.
defaults:
  - raslik
  - _self_

retain_from: random
