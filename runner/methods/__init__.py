"""Unlearning methods: programs from a model and a request to a model."""
