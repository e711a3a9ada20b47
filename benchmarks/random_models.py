"""Llama-shaped models with random weights and a tokenizer of bytes, for machines without a network."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

# Vocabulary, width, MLP width, blocks, heads, key-value heads.
SHAPES = {"tiny": (257, 64, 128, 2, 4, 2), "1b": (128256, 2048, 8192, 16, 32, 8)}


def save_random_model(folder: Path, shape: tuple[int, ...]) -> None:
    names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    config = LlamaConfig(**dict(zip(names.split(), shape, strict=True)), tie_word_embeddings=True)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    symbols = ["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    symbols += [f"<{index}>" for index in range(len(symbols), config.vocab_size)]  # or generations would be empty
    bytewise = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="</s>").save_pretrained(folder)
