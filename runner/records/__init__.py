"""The records that stages hand each other. They hold text and paths, never tensors or configs."""

from runner.records.benchmark import Benchmark, Corpus, Names, Split, SplitKind, kept_knowledge
from runner.records.example import Example, Turn, exchanges
from runner.records.model import Checkpoint, Conventions, Precision, PromptFormat, Tokens, WeightEdit

__all__ = [
    "Benchmark",
    "Checkpoint",
    "Conventions",
    "Corpus",
    "Example",
    "Names",
    "Precision",
    "PromptFormat",
    "Split",
    "SplitKind",
    "Tokens",
    "Turn",
    "WeightEdit",
    "exchanges",
    "kept_knowledge",
]
