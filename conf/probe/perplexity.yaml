perplexity:
  _target_: runner.probes.kinds.Perplexity
  model: openai-community/gpt2
