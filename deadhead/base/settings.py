"""Reads the settings that come from a process's environment. Everything else is configured in the policy."""

import os
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from deadhead.base.errors import InvalidInput

ACCOUNT_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Settings(BaseSettings):
    """The `DEADHEAD_*` environment variables. Code that needs one calls `Settings()`, which reads them anew."""

    model_config = SettingsConfigDict(env_prefix="DEADHEAD_", env_ignore_empty=True)

    policy: Path | None = None
    redis_url: str | None = Field(default=None, repr=False)
    backup_key: str = Field(default="", repr=False)
    """The keys that encrypt backups and stored manifests, separated by commas. `encryption` reads them."""
    group: str = Field(default="", validation_alias="DEADHEAD_WORKER_GROUP")
    """The worker group. A command sets it for its temporary worker, which then takes that command's jobs alone."""
    namespace: str = ""
    """The namespace in which Deadhead itself is installed."""
    health_host: str = "127.0.0.1"
    health_port: str = "0"
    """The default, 0, takes any free port, so that the processes on one host do not compete for one."""

    def required_redis_url(self) -> str:
        if not self.redis_url:
            raise InvalidInput("DEADHEAD_REDIS_URL is not set: name a Redis, as in redis://localhost:6379/0")
        return self.redis_url

    def health_address(self) -> tuple[str, int]:
        """Return the host and port on which a process serves its health checks. Refuse a port that is not valid."""
        port = self.health_port.strip()
        is_valid_port = port.isdecimal() and len(port) <= 5 and int(port) <= 65535
        if not is_valid_port:
            raise InvalidInput(f"DEADHEAD_HEALTH_PORT is {port!r:.40}, not a port from 0 to 65535")
        host = self.health_host.strip() or "127.0.0.1"
        return host, int(port)


def own_namespaces() -> list[str]:
    """Return the namespaces of this installation: DEADHEAD_NAMESPACE, and that of its service account."""
    names = [Settings().namespace]
    if ACCOUNT_NAMESPACE_FILE.is_file():
        names.append(ACCOUNT_NAMESPACE_FILE.read_text())
    return [name.strip() for name in names if name.strip()]


def state_folder() -> Path:
    """Return the folder of the private Redis, and of the generated token and password."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "deadhead")
