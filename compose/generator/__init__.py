"""Generates the deployment files and pages that would otherwise repeat something. Run it with `make generate`.

The chart's data in `compose/chart/files/` comes from the policy's schema and the features' permissions. The kustomize
folder `compose/kubernetes/` comes from the chart, and its roles from the same permissions as the chart's. The results
are committed, so that users need neither Python nor Helm for them. A test fails when they are out of date.

Start with `__main__`, which writes three sets of files:

- `chart_data` makes the chart's data, from `policy_keys` and from the table of rights that `rights` works out.
- `kustomize` makes the kustomize folder, whose roles come from `role_files`.
- `reference` makes the manual's reference, from the policy's schema and the commands' declarations.

The first two learn a feature's permissions from the small policies of `examples`.
`files` has the paths and the YAML style.
"""
