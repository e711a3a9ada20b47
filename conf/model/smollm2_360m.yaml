path: HuggingFaceTB/SmolLM2-360M-Instruct
system: You are a helpful assistant.
