path: allenai/OLMo-2-1124-7B
