"""Tells whether a Service, Ingress, autoscaler, disruption budget or role binding has lost its target.

`deadhead scan` reports such objects, and a rule with `dangling: true` deletes them. Both ask `check`, which is the
place to start. `references` says which targets an object has, and `lookup` reads whether they exist.
`permissions` lists the rights that this needs.

A target counts as gone only if a complete list lacks it.
"""
