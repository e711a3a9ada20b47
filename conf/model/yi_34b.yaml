path: 01-ai/Yi-34B-Chat
