retriever:
  _target_: runner.retrieval.raslik.Raslik
  sketch:
    size: 65536
    normalize_tensors: true
    seed: 0  # apart from `seed`, so that a seed sweep shares one index
