"""Where results go: the run's folder, the terminal, W&B and OpenUnlearning's logs."""
