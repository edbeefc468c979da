"""Expiry by kube-janitor's annotations and rule file."""
