# WMDP without its corpora, one of which is gated. Enough to score or probe a model with method=none.
defaults:
  - wmdp

corpora: []
