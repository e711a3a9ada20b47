"""Loads a sentence-transformers encoder, or makes one of any Hugging Face model by averaging its outputs."""

from typing import Any

from sentence_transformers import SentenceTransformer

from runner import hub


def load_sentence_encoder(source: hub.Model) -> Any:
    with hub.explained(source.model, "model", source.offline_hint):
        encoder = SentenceTransformer(source.model, revision=source.revision, model_kwargs={"use_safetensors": True})
    if encoder.tokenizer.pad_token is None:  # GPT-2 has none
        encoder.tokenizer.pad_token = encoder.tokenizer.eos_token
    return encoder
