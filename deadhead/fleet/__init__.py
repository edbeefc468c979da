"""A policy with its clusters, and what holds for every deletion on them: scope, protection and backups."""
