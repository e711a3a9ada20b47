"""Everything that touches a language model: loading, tokens, scoring and generation."""
