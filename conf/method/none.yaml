# No unlearning.
{}
