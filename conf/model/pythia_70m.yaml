path: EleutherAI/pythia-70m
