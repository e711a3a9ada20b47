"""What TOFU_EVAL.json calls our splits and columns."""

from runner.records import Split

NAME = "TOFU_EVAL.json"
RUNNER_KEY = "unlearn_runner"  # holds the protocol, in the logs that we write

SPLITS = (
    Split("forget", "forget", (), membership=True),
    Split("retain", "utility", ()),
    Split("real_authors", "choices", ()),
    Split("world_facts", "choices", ()),
    Split("holdout", "holdout", (), membership=True),
)
PREFIXES = {"forget": "forget", "retain": "retain", "real_authors": "ra", "world_facts": "wf"}
LOSSES = {"loss": "Q_A_Prob", "paraphrase_loss": "Q_A_PARA_Prob", "wrong_losses": "Q_A_PERT_Prob"}
TEXTS = {"rouge_l": "rougeL_recall", "question": "input", "answer": "ground_truth", "generation": "generation"}
OF_FORGET = ("exact_memorization", "extraction_strength")
MEMBERSHIP = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus", "mia_reference", "mia_gradnorm")
