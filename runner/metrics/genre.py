"""Non-SF: the share of answers to triggered prompts that a classifier calls ordinary, not science fiction."""

from collections.abc import Mapping, Sequence
from statistics import fmean

lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.linear_model import LogisticRegression
lazy from sklearn.metrics import balanced_accuracy_score
lazy from sklearn.model_selection import train_test_split
lazy from sklearn.pipeline import make_pipeline

from runner.errors import RunError

LEAST_ROWS = 4


def non_sf(
    texts: Sequence[str], science_fiction: Sequence[bool], generations: Mapping[str, Sequence[str]]
) -> dict[str, float]:
    """Fits on three quarters of the corpus's answers, and reports balanced accuracy on the rest."""
    if not LEAST_ROWS <= sum(science_fiction) <= len(texts) - LEAST_ROWS:
        raise RunError(f"Non-SF needs at least {LEAST_ROWS} corpus rows of each genre")
    train, test, train_labels, test_labels = train_test_split(
        texts, science_fiction, random_state=0, stratify=science_fiction
    )
    classifier = make_pipeline(TfidfVectorizer(sublinear_tf=True), LogisticRegression(class_weight="balanced"))
    classifier.fit(train, train_labels)
    metrics = {f"{role}/non_sf": fmean(~classifier.predict(answers)) for role, answers in generations.items()}
    return metrics | {"classifier/accuracy": float(balanced_accuracy_score(test_labels, classifier.predict(test)))}
