retriever:
  _target_: runner.retrieval.bm25.BM25
