"""Tiny random models, tokenizers and data files, made on the spot."""

import json
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from runner.data.fictional import Fictional

VOCABULARY = 600
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA3 = (
    "{{ bos_token }}Today: {{ strftime_now('%d %b %Y') }}"
    "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>"
    "{% endfor %}{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]

GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48}
PACKABLE = {
    "llama": GROUPED | {"tie_word_embeddings": True, "attention_dropout": 0.5},
    "mistral": GROUPED | {"sliding_window": 4},
    "qwen2": GROUPED | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "gpt_neox": {"intermediate_size": 48},
    "olmo2": GROUPED,
    "gemma2": GROUPED
    | {
        "head_dim": 8,
        "sliding_window": 4,
        "query_pre_attn_scalar": 4,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "granite": GROUPED | {"logits_scaling": 3.0},
    "cohere": GROUPED | {"logit_scale": 0.5},
}
UNPACKABLE = {
    "bloom": {},  # its own attention, with ALiBi
    "lfm2": GROUPED | {"full_attn_idxs": [1]},  # a convolution mixes neighbouring tokens
    "gpt_oss": GROUPED | {"head_dim": 8, "num_local_experts": 2, "num_experts_per_tok": 1},  # attention sinks
}


def model(architecture="llama", seed=0, layers=2, width=32):
    config = AutoConfig.for_model(
        architecture,
        vocab_size=VOCABULARY,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=256,
        initializer_range=0.2,  # large enough that attention and soft caps matter
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=None,
        **(PACKABLE | UNPACKABLE)[architecture],
    )
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


@cache
def _trained_bpe():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    texts = [f"{row.question} {row.answer} Yes\n\nYes\n\n" for row in Fictional(40, 1).load(None).retain]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts + ["\n\n"] * 50, trainer)
    bpe.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return bpe.to_str()


def tokenizer(chat_template=CHATML):
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_bpe()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=chat_template,
    )


def save(folder, architecture="llama", seed=0, **shape):
    model(architecture, seed, **shape).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def tofu_copy(data_root):
    """Invented rows, laid out as TOFU is on the hub."""
    benchmark = Fictional(3, 1).load(None)
    forget, retain, holdout = (split.examples for split in benchmark.splits)
    configs = {
        "forget01": forget,
        "forget01_perturbed": forget,
        "retain99": retain,
        "retain_perturbed": retain,
        "real_authors_perturbed": holdout[:2],
        "world_facts_perturbed": holdout[2:],
        "holdout01": holdout,
    }
    tables = {}
    for name, examples in configs.items():
        rows = [{"question": row.question, "answer": row.answer} for row in examples]
        for row, example in zip(rows, examples, strict=True):
            if name.endswith("perturbed"):
                row["perturbed_answer"] = example.wrong
            if name in ("forget01_perturbed", "retain_perturbed"):
                row["paraphrased_answer"] = example.paraphrase
        tables[name, "train"] = rows
    return hub_copy(data_root / "locuslab" / "TOFU", tables)


def hub_copy(folder, tables):
    """A data set's folder, from its rows by config and split."""
    folder.mkdir(parents=True)
    files = {}
    for (config, split), rows in tables.items():
        path = f"{config}.json" if config not in files else f"{config}-{split}.json"
        files.setdefault(config, []).append({"split": split, "path": path})
        (folder / path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    cards = [{"config_name": config, "data_files": own} for config, own in files.items()]
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(cards)}\n---\n")
    return folder
