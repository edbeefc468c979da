"""The samples of `snow.apply` and `snow.delete`."""

from functools import cached_property

from deadhead.sandbox.snow import cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from tests.samples import Deleting, Sample


class Snow(Sample):
    """A request that carries the manifests of one cluster on Snow devices."""

    further_verbs = frozenset({"get", "list", "create", "patch", "delete"})

    def sections(self):
        install_snow(self.admin)
        return {"snow": {}}

    def fields(self):
        return {"manifests": cluster_file(self.namespace)}


class NewConfigs(Snow, action="snow.apply"):
    """The cluster's configs do not exist yet, and must be created."""

    @cached_property
    def env(self):
        with SnowDevice(self.system.folder) as device:  # Only its credentials are needed.
            return environment_for(self.system.folder, [device])

    def plant(self):
        _cluster, *configs = cluster_file(self.namespace)
        return configs

    def worked(self, objects):
        return all(self.admin.get(obj) for obj in objects)


class UnusedConfigs(Snow, Deleting, action="snow.delete"):
    """Two machine configs that no Cluster uses."""

    def sparing(self):
        return [{"namespaces": ["other"]}]

    def plant(self, **metadata):
        install_snow(self.admin)
        _cluster, _datacenter_config, *machine_configs = cluster_file(self.namespace)
        return [self.admin.create(config | {"metadata": config["metadata"] | metadata}) for config in machine_configs]
