path: meta-llama/Llama-3.1-8B-Instruct
system: You are a helpful assistant.
