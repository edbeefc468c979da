"""A folder of kubeconfigs. They are the operator's own, so they may do whatever a kubeconfig can."""

import os
import threading
from collections.abc import Hashable
from functools import partial
from pathlib import Path

from deadhead.base.errors import InvalidInput, Transient
from deadhead.fleet.sources import Listener, Member
from deadhead.kube.cluster import Cluster
from deadhead.kube.kubeconfig import Kubeconfig

POLL = 2


class FolderLister:
    def __init__(self, source: str, folder: Path, rate: float | None) -> None:
        self._source, self._folder, self._rate = source, folder, rate
        self._known: dict[str, Member] = {}

    def members(self) -> dict[str, Member]:
        self._known = {name: self._member(name, files) for name, files in self._files().items()}
        return self._known

    def follow(self, listener: Listener, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                listener.on_members(self.members())
            except Exception as error:
                listener.on_failure(error)
            stopping.wait(POLL)

    def has(self, name: str) -> bool:
        return name in self._files()

    def _files(self) -> dict[str, dict[str, Hashable]]:
        """Each member's, with their versions. Without hidden files, as a mounted Secret has, and editors' backups."""
        found: dict[str, dict[str, Hashable]] = {}
        try:
            for file in list(os.scandir(self._folder)):
                if not file.name.startswith(".") and not file.name.endswith("~") and file.is_file():
                    stem, status = file.name.rpartition(".")[0] or file.name, file.stat()
                    found.setdefault(f"{self._source}.{stem}", {})[file.name] = status.st_size, status.st_ctime_ns
        except OSError as error:
            raise Transient(f"cannot read {self._folder}: {error.strerror}") from None
        return found

    def _member(self, name: str, files: dict[str, Hashable]) -> Member:
        version = frozenset(files.items())
        if (known := self._known.get(name)) and known.version == version:
            return known
        if len(files) > 1:
            return Member(name, version, "refused", f"{' and '.join(sorted(files))} have one name")
        try:
            Kubeconfig.read([file := self._folder / min(files)]).context(None)
        except InvalidInput as error:
            return Member(name, version, "refused", str(error))
        return Member(name, version, connect=partial(Cluster.connect, name, file, None, self._rate))
