"""Short ways to write the objects of the safety contract's tests, and to read what became of them."""

EXPIRED = {"janitor/expires": "2020-01-01"}
"""The annotations of an object that a `ttl` section deletes at once."""
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CONTAINERS = [{"name": "app", "image": "app"}]


def references(*owning_objects, **more):
    """Return the `ownerReferences` that point to these stored objects. Keywords, such as `controller`, go into each."""
    return [
        {
            "apiVersion": obj["apiVersion"],
            "kind": obj["kind"],
            "name": obj["metadata"]["name"],
            "uid": obj["metadata"]["uid"],
            **more,
        }
        for obj in owning_objects
    ]


def by_name(status):
    """Return the whole results of an event's status by their objects' names, where `outcomes` is not enough."""
    return {result.name: result for result in status.results}


def is_list_of(call, plural):
    """Tell whether a request that the proxy saw lists that resource, in one namespace or in all."""
    return call.method == "GET" and call.path.endswith(f"/{plural}")
