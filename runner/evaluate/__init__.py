"""The evaluation stage: one row of outputs and scores per example."""
