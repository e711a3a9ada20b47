defaults:
  - raslik
  - _self_

retriever:
  _target_: runner.retrieval.fused.Fused
  bm25_weight: 1.0
