"""Keeps child processes on the kubectl contexts with which their parent began."""

from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.contexts import context_variable, current_context


class PinnedContexts:
    """The context for each kubeconfig in which the policy names none.

    `deadhead up` keeps one for all its processes, and a command makes one for its temporary worker.
    """

    def __init__(self) -> None:
        self.environment: dict[str, str] = {}
        """The variables to give to a child."""

    def pin(self, snapshot: Snapshot) -> None:
        """Pin the context of every kubeconfig that has none pinned yet. A pinned context never changes."""
        unnamed = {name: access for name, access in snapshot.policy.named_clusters.items() if not access.context}

        # A context that this process has already used wins over what the file says now.
        for name, access in unnamed.items():
            if in_use := snapshot.clusters[name].context_in_use():
                self.environment.setdefault(context_variable(access.kubeconfig), in_use)

        for access in unnamed.values():
            variable = context_variable(access.kubeconfig)
            if variable not in self.environment and (current := current_context(access.kubeconfig)):
                self.environment[variable] = current
