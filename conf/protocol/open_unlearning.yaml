# @package _global_
protocol: open_unlearning
model:
  conventions: {_target_: runner.results.open_unlearning.protocol.Tokenising}
evaluate:
  metrics:
    probability: {_target_: runner.results.open_unlearning.protocol.Probability}
    truth_ratio: {_target_: runner.results.open_unlearning.protocol.TruthRatio}
    extraction_strength: {_target_: runner.results.open_unlearning.protocol.ExtractionStrength}
