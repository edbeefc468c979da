"""The checks of `deadhead snow validate --online`, which need the devices or the network. They change nothing."""

import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from deadhead.base.errors import Permanent, Transient
from deadhead.features.snow.addresses import may_be_dialled
from deadhead.features.snow.config import ClusterConfig
from deadhead.features.snow.devices import Device, Devices, read_ports
from deadhead.features.snow.kinds import GROUP
from deadhead.features.snow.machine_specs import MachineSpec
from deadhead.features.snow.manifest import TypedManifest
from deadhead.features.snow.network_rules import ENDPOINT_FIELD
from deadhead.features.snow.problems import Problem, Problems, for_object, warning
from deadhead.kube.objects import dig

MIN_SOFTWARE_VERSION = 102
"""The oldest software of a device that EKS Anywhere accepts."""
MIN_VCPUS = 2
"""The fewest vCPUs of an instance type that EKS Anywhere accepts."""
PROBE_TIMEOUT = 0.5
"""An address counts as free after this many seconds of silence, as it does for EKS Anywhere."""
_DEVICES_AT_ONCE = 8

MachineConfig = TypedManifest[MachineSpec]


def check_devices(config: ClusterConfig, devices: Devices) -> list[Problem]:
    """Run every check on every device that a machine config lists. Several devices are checked at once."""
    machines_by_address: dict[str, list[MachineConfig]] = {}
    for machine in config.machines.values():
        for address in dict.fromkeys(machine.spec.devices):
            machines_by_address.setdefault(address, []).append(machine)

    def check(address: str) -> list[Problem]:
        return _check_device(config, devices, address, machines_by_address[address])

    with ThreadPoolExecutor(_DEVICES_AT_ONCE) as pool:
        return [problem for problems in pool.map(check, machines_by_address) for problem in problems]


def check_address(config: ClusterConfig) -> Problems:
    """Check that nothing has the control plane's address yet. Silence is all that "free" can mean."""
    if config.cluster.metadata.annotations.get(f"{GROUP}/skip-ip-check") == "true":
        return
    host = config.spec.control_plane.endpoint.host
    field = f"spec.{ENDPOINT_FIELD}"
    if not may_be_dialled(host):
        yield Problem(field, f"{host} is not an address that a control plane can have", object=str(config.cluster))
    elif _is_in_use(host):
        message = f"{host} is in use; if that is this very cluster, pass --skip-ip-check"
        yield Problem(field, message, object=str(config.cluster))


def _is_in_use(host: str) -> bool:
    """Probe an address with one TCP connection. A refusal too shows that some host has the address."""
    try:
        socket.create_connection((host, read_ports().probe_port), PROBE_TIMEOUT).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    except OSError:
        return False
    return True


def _check_device(
    config: ClusterConfig, devices: Devices, address: str, machines: list[MachineConfig]
) -> list[Problem]:
    """Run the checks of one device for the machine configs that list it, and return each problem once."""
    problems: list[Problem] = []
    try:
        for machine, check in _pending_checks(config, devices.at(address), machines):
            try:
                problems += for_object(machine, check)
            except Permanent as refusal:
                # The device has refused this one call, and may still answer the others.
                problems.append(Problem("spec.devices", str(refusal), object=str(machine)))
    except (Permanent, Transient) as error:
        # The device may not be dialled, or does not answer. Its other checks would only wait for the same time-out.
        problems.append(Problem("spec.devices", str(error), object=str(machines[0])))
    return list(dict.fromkeys(problems))


def _pending_checks(
    config: ClusterConfig, device: Device, machines: list[MachineConfig]
) -> Iterator[tuple[MachineConfig, Problems]]:
    """Yield each check with the machine config that its problems are reported for.

    A check is a generator, which calls the device only when it is iterated. So the caller can catch each one's errors.
    """
    # The device's own state is reported once, for the first machine config.
    first_machine = machines[0]
    yield first_machine, _check_unlocked(device)
    yield first_machine, _check_software(device)

    # What several machine configs have in common is asked once.
    has_image = cache(device.has_image)
    has_key = cache(device.has_key)
    instance_types = cache(device.instance_types)
    for machine in machines:
        spec = machine.spec
        yield machine, _check_image(device.address, spec.ami_id, has_image)
        yield (
            machine,
            _check_key(
                device.address, spec.ssh_key_name, has_key, is_default=machine in config.machines_with_default_key
            ),
        )
        yield machine, _check_instance_type(device.address, spec.instance_type, instance_types)


def _check_unlocked(device: Device) -> Problems:
    state = dig(device.describe("DescribeDevice"), "UnlockStatus", "State")
    if state != "UNLOCKED":
        yield Problem("spec.devices", f"device {device.address} is not unlocked: its state is {state!r:.40}")


def _check_software(device: Device) -> Problems:
    version = device.describe("DescribeDeviceSoftware").get("InstalledVersion")
    if not isinstance(version, str) or not _is_number_at_least(version, MIN_SOFTWARE_VERSION):
        message = f"device {device.address} runs software {version!r:.40}, and needs {MIN_SOFTWARE_VERSION} or later"
        yield Problem("spec.devices", message)


def _check_image(address: str, image: str, has_image: Callable[[str], bool]) -> Problems:
    if image and not has_image(image):
        yield Problem("spec.amiID", f"device {address} has no image {image}")


def _check_key(address: str, name: str, has_key: Callable[[str], bool], *, is_default: bool) -> Problems:
    if has_key(name):
        return
    if is_default:
        yield warning("spec.sshKeyName", f"device {address} lacks the default key {name}, which apply will import")
    else:
        yield Problem("spec.sshKeyName", f"device {address} has no key {name}")


def _check_instance_type(address: str, name: str, instance_types: Callable[[], dict[str, str | None]]) -> Problems:
    vcpus_by_type = instance_types()
    if name not in vcpus_by_type:
        yield Problem("spec.instanceType", f"device {address} does not offer {name}")
        return
    vcpus = vcpus_by_type[name]
    if vcpus is not None and not _is_number_at_least(vcpus, MIN_VCPUS):
        yield Problem("spec.instanceType", f"{name} has {vcpus:.10} vCPU on device {address}, and needs {MIN_VCPUS}")


def _is_number_at_least(text: str, minimum: int) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", text) is not None and int(text) >= minimum
