from functools import cached_property

from deadhead.sandbox.snow import cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from tests.samples import Deleting, Sample


class Snow(Sample):
    further_verbs = frozenset({"get", "list", "create", "patch", "delete"})

    def sections(self):
        install_snow(self.admin)
        return {"snow": {}}

    def fields(self):
        return {"manifests": cluster_file(self.namespace)}


class NewConfigs(Snow, action="snow.apply"):
    @cached_property
    def env(self):
        with SnowDevice(self.system.folder) as device:  # Only its credentials are needed.
            return environment_for(self.system.folder, [device])

    def plant(self):
        return cluster_file(self.namespace)[1:]

    def worked(self, objects):
        return all(map(self.admin.get, objects))


class UnusedConfigs(Snow, Deleting, action="snow.delete"):
    def sparing(self):
        return [{"namespaces": ["other"]}]

    def plant(self, **metadata):
        install_snow(self.admin)
        configs = cluster_file(self.namespace)[2:]
        return [self.admin.create(each | {"metadata": each["metadata"] | metadata}) for each in configs]
