"""Each case runs beside its baseline on one sandbox, and reports medians and ratios."""
