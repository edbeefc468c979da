"""The Kubernetes API as raw JSON. Only this package imports `kubernetes`."""
