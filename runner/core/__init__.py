"""Small tools that know nothing of models: file writes and confidence intervals."""
