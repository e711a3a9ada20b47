retriever:
  _target_: runner.retrieval.embedding.Embedding
  model: sentence-transformers/all-MiniLM-L6-v2
  revision: main
