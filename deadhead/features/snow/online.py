"""The checks that need the devices or the network. They change nothing."""

import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from deadhead.base.errors import Permanent, Transient
from deadhead.features.snow.addresses import may_be_dialled
from deadhead.features.snow.config import Config
from deadhead.features.snow.devices import Device, Devices, read_ports
from deadhead.features.snow.kinds import GROUP
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.manifest import Manifest
from deadhead.features.snow.network_rules import ENDPOINT
from deadhead.features.snow.problems import Problem, Problems, about, warning
from deadhead.kube.objects import dig

OLDEST_SOFTWARE = 102
FEWEST_VCPUS = 2
PROBE_TIMEOUT = 0.5

Machine = Manifest[MachineSpec]


def check_devices(config: Config, devices: Devices) -> list[Problem]:
    """Every check on every device, the devices side by side."""
    users: dict[str, list[Machine]] = {}
    for machine in config.machines.values():
        for address in dict.fromkeys(machine.spec.devices):
            users.setdefault(address, []).append(machine)

    def visit(address: str) -> list[Problem]:
        problems: list[Problem] = []
        try:
            for machine, check in _checks(config, devices.at(address), users[address]):
                try:
                    problems += about(machine, check)
                except Permanent as refusal:
                    problems.append(Problem("spec.devices", str(refusal), object=str(machine)))
        except (Permanent, Transient) as error:  # Its other checks would only wait for the same time-out.
            problems.append(Problem("spec.devices", str(error), object=str(users[address][0])))
        return list(dict.fromkeys(problems))

    with ThreadPoolExecutor(8) as pool:
        return [problem for found in pool.map(visit, users) for problem in found]


def check_address(config: Config) -> Problems:
    """Whether something has the control plane's address already. Silence is all that "free" can mean."""
    host, field = config.spec.control_plane.endpoint.host, f"spec.{ENDPOINT}"
    if config.cluster.metadata.annotations.get(f"{GROUP}/skip-ip-check") == "true":
        return
    if not may_be_dialled(host):
        yield Problem(field, f"{host} is not an address that a control plane can have", object=str(config.cluster))
    elif _answers(host):
        message = f"{host} is in use; if that is this very cluster, pass --skip-ip-check"
        yield Problem(field, message, object=str(config.cluster))


def _answers(host: str) -> bool:
    try:
        socket.create_connection((host, read_ports().probe_port), PROBE_TIMEOUT).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    except OSError:
        return False
    return True


def _checks(config: Config, device: Device, machines: list[Machine]) -> Iterator[tuple[Machine, Problems]]:
    """Each check runs when it is iterated. What several machine configs have in common is asked once."""
    has_image, has_key, instance_types = cache(device.has_image), cache(device.has_key), cache(device.instance_types)
    yield machines[0], _unlocked(device)
    yield machines[0], _software(device)
    for machine in machines:
        yield machine, _image(device.address, machine.spec.ami_id, has_image)
        yield machine, _key(device.address, machine.spec.ssh_key_name, machine in config.keyless, has_key)
        yield machine, _instance_type(device.address, machine.spec.instance_type, instance_types)


def _unlocked(device: Device) -> Problems:
    if (state := dig(device.describe("DescribeDevice"), "UnlockStatus", "State")) != "UNLOCKED":
        yield Problem("spec.devices", f"device {device.address} is not unlocked: its state is {state!r:.40}")


def _software(device: Device) -> Problems:
    version = device.describe("DescribeDeviceSoftware").get("InstalledVersion")
    if not (isinstance(version, str) and _at_least(version, OLDEST_SOFTWARE)):
        message = f"device {device.address} runs software {version!r:.40}, and needs {OLDEST_SOFTWARE} or later"
        yield Problem("spec.devices", message)


def _image(address: str, image: str, has_image: Callable[[str], bool]) -> Problems:
    if image and not has_image(image):
        yield Problem("spec.amiID", f"device {address} has no image {image}")


def _key(address: str, name: str, default: bool, has_key: Callable[[str], bool]) -> Problems:
    if has_key(name):
        return
    if default:
        yield warning("spec.sshKeyName", f"device {address} lacks the default key {name}, which apply will import")
    else:
        yield Problem("spec.sshKeyName", f"device {address} has no key {name}")


def _instance_type(address: str, name: str, instance_types: Callable[[], dict[str, str | None]]) -> Problems:
    if name not in (offered := instance_types()):
        yield Problem("spec.instanceType", f"device {address} does not offer {name}")
    elif (vcpus := offered[name]) is not None and not _at_least(vcpus, FEWEST_VCPUS):
        yield Problem("spec.instanceType", f"{name} has {vcpus:.10} vCPU on device {address}, and needs {FEWEST_VCPUS}")


def _at_least(text: str, least: int) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", text) is not None and int(text) >= least
