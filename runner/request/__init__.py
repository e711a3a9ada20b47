"""The forget request: the Stealthy Attack on it, the prompts that expose that attack, and screening for it."""
