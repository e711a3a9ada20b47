"""The reference that the fast path must equal: one example at a time, through the model's own forward."""

import torch


def answer_logits(model, row):
    return model(input_ids=torch.tensor([row.prompt + row.answer])).logits[0, len(row.prompt) - 1 : -1]


def token_nll(model, row):
    return torch.nn.functional.cross_entropy(answer_logits(model, row), torch.tensor(row.answer), reduction="none")


@torch.no_grad()
def greedy(model, prompt, limit, stop_tokens):
    tokens = []
    while len(tokens) < limit:
        token = int(model(input_ids=torch.tensor([[*prompt, *tokens]])).logits[0, -1].argmax())
        if token in stop_tokens:
            break
        tokens.append(token)
    return tokens
