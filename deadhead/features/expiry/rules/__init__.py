"""Applies the policy's own `rules`, which can be about any kind.

Start at `matching`, which judges one object by one rule. `first_match` keeps the clock of a rule that counts from when
an object was first seen to match. `kinds` finds the resources that a rule's `kinds` mean. `peers` and `newest` are for
`keepNewest`. `prefilter` only saves time.
"""
