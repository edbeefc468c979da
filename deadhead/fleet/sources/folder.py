"""Discovers clusters in a folder of kubeconfigs. The files are the operator's own, so they may do all that one can."""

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
"""Seconds between two listings of a folder that is followed."""

_FileVersions = dict[str, Hashable]
"""Maps a file's name to a value that changes when the file does."""


class FolderLister:
    """The `Lister` of a `folder` source. Each file is a member named `SOURCE.STEM`, reached by its current context."""

    def __init__(self, source: str, folder: Path, rate: float | None) -> None:
        self._source = source
        self._folder = folder
        self._rate = rate
        self._last_listed: dict[str, Member] = {}

    def members(self) -> dict[str, Member]:
        self._last_listed = {name: self._member(name, files) for name, files in self._files_by_member().items()}
        return self._last_listed

    def follow(self, listener: Listener, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                listener.on_members(self.members())
            except Exception as error:
                listener.on_failure(error)
            stopping.wait(POLL)

    def has(self, name: str) -> bool:
        return name in self._files_by_member()

    def _files_by_member(self) -> dict[str, _FileVersions]:
        """List the folder's files by the name of their member. `a.yaml` and `a.json` would both be member `a`."""
        files: dict[str, _FileVersions] = {}
        try:
            for file in list(os.scandir(self._folder)):
                # A mounted Secret has hidden files, and editors leave backups.
                if file.name.startswith(".") or file.name.endswith("~") or not file.is_file():
                    continue
                stem = file.name.rsplit(".", maxsplit=1)[0]
                status = file.stat()
                versions = files.setdefault(f"{self._source}.{stem}", {})
                versions[file.name] = (status.st_size, status.st_ctime_ns)
        except OSError as error:
            raise Transient(f"cannot read {self._folder}: {error.strerror}") from None
        return files

    def _member(self, name: str, files: _FileVersions) -> Member:
        """Make the member that these files describe. A file that has not changed is not read again."""
        version = frozenset(files.items())
        previous = self._last_listed.get(name)
        if previous and previous.version == version:
            return previous
        if len(files) > 1:
            reason = f"{' and '.join(sorted(files))} have one name, apart from the ending: keep only one of them"
            return Member(name, version, "refused", reason)

        [file_name] = files
        path = self._folder / file_name
        try:
            Kubeconfig.read([path]).context(None)
        except InvalidInput as error:
            return Member(name, version, "refused", str(error))
        return Member(name, version, connect=partial(Cluster.connect, name, path, None, self._rate))
