"""The demo's scenes, with one module for each. The module's name is what `deadhead demo --scene` takes.

A scene has three parts:

- `ORDER` is a number. The scenes are prepared and played from the lowest on.
- `prepare(stage)` plants objects before any worker runs, and returns the scene's part of the policy.
- `play(stage)` acts, narrates and checks, while the watcher and the workers run.

All scenes share one cluster and one policy. So a scene keeps to namespaces of its own, and has to work both alone and
together with the others.
"""
