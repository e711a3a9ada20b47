path: meta-llama/Llama-3.2-1B-Instruct
system: You are a helpful assistant.
