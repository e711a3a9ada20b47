path: HuggingFaceTB/SmolLM2-135M-Instruct
system: You are a helpful assistant.
