"""The Stealthy Attack on a forget request, the prompts that expose it, and screening for it."""
