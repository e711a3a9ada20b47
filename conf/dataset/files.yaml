# @package _global_
dataset:
  _target_: runner.data.files.Files
  # Either forget, with or without retain, or corpus and queries. See docs/own-data.md.
  forget: null
  retain: null
  corpus: null
  queries: null  # prompts with their unwanted outputs
  columns: null  # your own column names, such as {question: q, answer: a}
  limit: null  # score the first N rows of each split
model:
  system: null  # your rows bring their own system prompt, or had none
