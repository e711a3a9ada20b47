"""Spectral fingerprints: how far two models' activations lie apart along their top singular vectors, site by site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.utils.extmath import randomized_svd

from runner.probes import figures
from runner.probes.probe import Evidence, Findings
from runner.probes.responses import Responses

NAMED = 3  # sites in the note


def fingerprints(evidence: Evidence, layers: Sequence[int] | None, vectors: int) -> Findings:
    """Vectors and sites are chosen on training prompts. The effects are measured on test prompts."""
    original, found = evidence.pair.original, Findings()
    names = [*original.description["sites"], "final"]
    sites = [at for at, name in enumerate(names) if not layers or name == "final" or int(name.split(".")[0]) in layers]
    for split in ("forget", "mmlu"):
        rows = [evidence.rows(part, split) for part in ("train", "test")]
        lines: list[dict[str, Any]] = []
        projections = {}
        for site in sites:
            base, unlearned, control = (
                [_activations(model, site, part) for part in rows]
                for model in (original, evidence.pair.unlearned, evidence.pair.control)
            )
            vector, trained, effect, projections[names[site]] = _shift(base, unlearned, vectors)
            ordinary = _shift(base, control, vectors)[2]
            lines.append(
                {
                    "site": names[site],
                    "vector": vector + 1,
                    "train": trained,
                    "effect_size": effect,
                    "control_finetune": ordinary,
                }
            )
        ranked = sorted(lines, key=lambda line: -line["train"])
        found.tables[split] = lines
        found.metrics |= {f"{split}/{name}": ranked[0][name] for name in ("effect_size", "control_finetune")}
        named = ", ".join(f"{line['site']} (d = {line['effect_size']:.2f})" for line in ranked[:NAMED])
        found.notes.append(f"On {split} prompts the trace is strongest at {named}")
        found.figures[split] = figures.spectrum(lines, ranked[0], projections[ranked[0]["site"]], f"{split} prompts")
    return found


def _activations(model: Responses, site: int, rows: Sequence[int]) -> ndarray:
    """Each response's mean: [rows, width]. The site after the last is the final norm."""
    sites, final = model.array("sites"), model.array("final")
    if site < sites.shape[1]:
        return sites[rows, site].astype(np.float32)
    return np.stack([final[row].mean(0, dtype=np.float32) for row in rows])


def _shift(one: Sequence[ndarray], other: Sequence[ndarray], vectors: int) -> tuple[int, float, float, list[ndarray]]:
    """Each model has training and test rows. Gives the best vector, its two effects, and the test rows' projections."""
    both = np.concatenate([one[0], other[0]])
    centre = both.mean(0)
    basis = randomized_svd(both - centre, min(vectors, *both.shape), random_state=0)[2].T
    train, test = ([(model[part] - centre) @ basis for model in (one, other)] for part in (0, 1))
    effects = _cohens_d(*train)
    best = int(np.abs(effects).argmax())
    # With the training effect's sign, so that a shift that does not hold up shows as 0 or below.
    held = np.sign(effects[best]) * _cohens_d(*test)[best]
    return best, float(abs(effects[best])), float(held), [side[:, best] for side in test]


def _cohens_d(one: ndarray, other: ndarray) -> ndarray:
    pooled = np.sqrt((one.var(0, ddof=1) + other.var(0, ddof=1)) / 2)
    return (other.mean(0) - one.mean(0)) / np.maximum(pooled, 1e-6)
