retriever:
  _target_: runner.retrieval.baselines.Random
  seed: ${..seed}
