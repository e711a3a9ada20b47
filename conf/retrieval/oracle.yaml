retriever:
  _target_: runner.retrieval.baselines.Oracle
  seed: ${..seed}
# Labelled rows score from 1 up, so neither set takes rows that belong in the other.
forget_threshold: 1
retain_threshold: 1
