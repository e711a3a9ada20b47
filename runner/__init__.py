"""An experiment runner for LLM unlearning."""
