path: Qwen/Qwen2.5-14B-Instruct
system: You are a helpful assistant.
