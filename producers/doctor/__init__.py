"""Checks everything that Deadhead depends on, and says how to mend it. It changes nothing in any cluster."""
