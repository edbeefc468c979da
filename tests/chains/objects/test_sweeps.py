"""Specifies what a sweep does with the records of objects that it does not meet."""

import pytest


@pytest.mark.parametrize("narrowing", [{}, {"namespaces": ["test-*"]}], ids=["every namespace", "a pattern"])
def test_a_rejected_object_that_was_deleted_unseen_leaves_the_list(system, admin, namespace, plant, client, narrowing):
    obj = plant("rejected", labels={"test": namespace})
    rule = {"name": "r", "kinds": ["cm"], "selector": f"test={namespace}", "after": "1h", **narrowing}
    system.serve(rules=[rule])
    system.do("object.expire")
    client.reject("cm", "rejected", "needed", namespace=namespace)
    system.rest()

    admin.delete(obj)
    system.do("object.expire")

    assert not list(system.ledger.objects.listed({}))
    assert not system.ledger.objects.rejections()
