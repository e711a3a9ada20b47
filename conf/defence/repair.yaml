# Fine-tunes on the retain set after unlearning.
repair_epochs: 1
