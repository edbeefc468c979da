"""Finds the last deploy, from which a rule with `idle: true` counts.

`deploys` says what a deploy is, and reads its time off one object. `search` lists a namespace for them, and
`memory` adds what earlier looks have seen.
`permissions` has the rights for that.
"""
