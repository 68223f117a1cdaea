"""Feeds the two streams to the folds in `projections/live`, and reads what they do not hold."""
