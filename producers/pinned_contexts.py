"""Keeps child processes on the kubectl contexts with which their parent began.

Where the policy names no context for a cluster, a process takes the kubeconfig's current one. A child that starts after
`kubectl config use-context` would then work on another cluster than its parent. So the parent notes each context once,
and hands it down in an environment variable, which `deadhead.kube.contexts` reads.
"""

from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.contexts import context_variable, current_context


class PinnedContexts:
    """The context for each kubeconfig in which the policy names none.

    `deadhead up` keeps one for all its processes, and a command makes one for its temporary worker.
    """

    def __init__(self) -> None:
        self.environment: dict[str, str] = {}
        """The environment variables to give to a child process."""

    def pin(self, snapshot: Snapshot) -> None:
        """Pin the context of every kubeconfig that has none pinned yet. A pinned context never changes."""
        clusters = snapshot.policy.named_clusters
        without_context = {name: access for name, access in clusters.items() if not access.context}

        # A context that this process has already used wins over what the file says now.
        for name, access in without_context.items():
            if in_use := snapshot.clusters[name].context_in_use():
                self.environment.setdefault(context_variable(access.kubeconfig), in_use)

        for access in without_context.values():
            variable = context_variable(access.kubeconfig)
            if variable in self.environment:
                continue
            if current := current_context(access.kubeconfig):
                self.environment[variable] = current
