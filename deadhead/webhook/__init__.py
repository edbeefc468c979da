"""The webhook that tells people."""
