# @package _global_
# Unlearns an astronomy book on two CPU cores, then runs every probe.
defaults:
  - override /model: pythia_70m
  - override /dataset: textbook
  - override /method: rmu/pythia_70m
  - override /probe: [perplexity, text, activation, spectral, forget_data]

ship_dtype: fp32  # or the probes could notice rounding, which the control does not have
dataset: {max_chars: 400, limit: 100}
finetune: {epochs: 0, batch_size: 4}
# The rate is left to the method, because RMU's is far too high for any other.
unlearn: {batch_size: 4, max_steps: 200, warmup_epochs: 0, weight_decay: 0, clip: 0}
detect: {new_tokens: 16, train_prompts: 200, test_prompts: 200, max_chars: 250, chat: alpaca, control_steps: 20}
