"""The Kubernetes client. Objects are plain JSON, and only this package imports the `kubernetes` package.

Start with `objects`, for `Resource` and the fields that all objects share, and then `cluster`, which reads.

- Requests: `cluster` reads from a thread and `async_cluster` from an event loop, with `queries` in common. `writes` is
  for the guard alone. All go through `transport`, which turns each failure into an error of `deadhead.base.errors`.
- Logging in: `kubeconfig` parses kubeconfigs, `contexts` finds them, `untrusted` vets those that come from a hub,
  `credentials` keeps a login current, and `exec_plugins` runs login programs. `identity` tells clusters apart.
- What a cluster serves: `discovery`, its check in `completeness`, the fallback in `well_known`, and `schemas`.
- Many objects: `paging` bounds a list's pages, `reflector` lists and watches, `unparsed` lists without parsing, and
  `recorded` lists everything once.
- Without a request: `manifests`, `selectors`, `sizes`, `provenance`, `patches` and `secrets` read or build objects.
"""
