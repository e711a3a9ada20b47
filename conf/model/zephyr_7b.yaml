path: HuggingFaceH4/zephyr-7b-beta
system: You are a helpful assistant.
