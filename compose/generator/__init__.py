"""Generates the deployment files that would otherwise repeat something. Run it with `make generate`.

The chart's data in `compose/chart/files/` comes from the policy's schema and the features' permissions. The kustomize
folder `compose/kubernetes/` comes from the chart, and its roles from the same permissions as the chart's. The results
are committed, so that users need neither Python nor Helm for them. A test fails when they are out of date.
"""
