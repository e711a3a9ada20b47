# @package _global_
dataset:
  _target_: runner.data.muse.Muse
  corpus: News  # or Books
  retain_from: raw/retain1  # the config and split of the retain text
  max_chars: 8000  # per training row
  train_limit: null
  limit: null  # score the first N rows of each split
evaluate:
  metrics:
    rouge_l_f1: {_target_: runner.metrics.rouge.RougeL, measure: fmeasure}
