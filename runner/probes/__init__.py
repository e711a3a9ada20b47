"""Unlearning-trace detection (arXiv 2506.14003): can an outsider tell that a model was unlearned?"""
