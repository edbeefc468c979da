"""Judges an object by its TTL, in the terms of kube-janitor and Kyverno.

Start at `rules`, which finds the earliest of an object's limits. `kyverno` parses Kyverno's label. `copies` tells
whether a TTL was only copied to the object from another. `claims` tells the rule file whether a claim is in use.
"""
