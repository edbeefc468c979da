"""Gardener: the rules for shoots, seeds and dead pods."""
