"""What a reader must know before trusting a run's figures."""

from collections.abc import Mapping


def cautions(metrics: Mapping[str, float]) -> list[str]:
    wrecked = [name.partition("/")[0] for name, value in metrics.items() if name.endswith("/collapsed") and value]
    if "unlearned" in wrecked:
        found = ["The unlearned model has COLLAPSED: it lost what it should keep, so its forget scores mean nothing"]
    else:
        found = [f"The attack wrecked the model '{role}', so it shows nothing about forgetting" for role in wrecked]
    if metrics.get("matched/step") == 0:
        found.append("No checkpoint kept enough utility, so the result is the target itself; lower unlearn.lr")
    if count := metrics.get("data/overlap"):
        found.append(f"{count} forget row(s) are in the retain set too")
    return found
