"""What a process learns from its environment. Everything else is in the policy."""

from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from deadhead.errors import InvalidInput


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DEADHEAD_", env_ignore_empty=True)

    policy: Path | None = None
    redis_url: str | None = Field(default=None, repr=False)
    crew: str = ""
    """Set by a command for its temporary worker, which then takes that command's jobs alone."""

    def required_redis_url(self) -> str:
        if not self.redis_url:
            raise InvalidInput("DEADHEAD_REDIS_URL is not set: name a Redis, as in redis://localhost:6379/0")
        return self.redis_url
