"""Specifies that a label selector selects what the API server selects."""

from deadhead.kube.objects import POD
from deadhead.kube.selectors import Selector

SELECTORS = ["a=1", "a == 1", "a!=1", "a", "!a", "a=", "a in (1, 2)", "a notin (2)", "a,x.io/b!=on", " !a , x.io/b "]
LABELS_BY_POD = {
    "p0": {},
    "p1": {"a": "1"},
    "p2": {"a": "2", "x.io/b": "on"},
    "p3": {"a": ""},
    "p4": {"x.io/b": "off"},
}


def test_a_selector_and_its_text_select_what_the_server_selects(admin, namespace):
    for name, labels in LABELS_BY_POD.items():
        admin.pod(namespace, name, labels=labels)

    for text in SELECTORS:
        selector = Selector.parse(text)
        matching = [name for name, labels in LABELS_BY_POD.items() if selector.matches(labels)]
        for spelling in (text, str(selector)):
            listed = admin.cluster.list(POD, namespace, selector=spelling)
            assert [pod["metadata"]["name"] for pod in listed] == matching
