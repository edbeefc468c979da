"""Short ways to write the objects of the safety contract's tests."""

EXPIRED = {"janitor/expires": "2020-01-01"}
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CONTAINERS = [{"name": "app", "image": "app"}]


def references(*owners, **more):
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **more}
        | {key: owner["metadata"][key] for key in ("name", "uid")}
        for owner in owners
    ]


def by_name(status):
    return {result.name: result for result in status.results}


def is_list_of(call, plural):
    return call.method == "GET" and call.path.endswith(f"/{plural}")
