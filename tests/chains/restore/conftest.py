"""Fixtures for the tests of restores."""

import pytest

from deadhead.sandbox.control_plane import ControlPlane

FURTHER_CONTROLLERS = ("serviceaccount", "serviceaccount-token", "root-ca-cert-publisher", "resourcequota")


class WholeControlPlane(ControlPlane):
    """A control plane that also makes default accounts and their tokens, and gives pods a token's volume."""

    def _apiserver_flags(self):
        flags = super()._apiserver_flags()
        del flags["disable-admission-plugins"]
        return flags

    def _controller_manager_flags(self):
        flags = super()._controller_manager_flags()
        flags["controllers"] = ",".join([flags["controllers"], *FURTHER_CONTROLLERS])
        flags["service-account-private-key-file"] = self.folder / "service-accounts.key"
        return flags


@pytest.fixture(scope="module")
def whole_plane(tmp_path_factory):
    """Give a control plane with every controller that bears on a restore."""
    with WholeControlPlane(tmp_path_factory.mktemp("whole"), controllers=True, audit=True) as plane:
        yield plane
