"""A policy with its clusters: who each cluster is, how clusters join and leave, and whom objects belong to."""
