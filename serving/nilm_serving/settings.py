"""What an operator sets, through `NILM_*` environment variables."""

import ipaddress
import secrets

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location

LOOPBACK = "127.0.0.1"
READINGS_FOLDER = "readings-model"  # beside the folder of the model for waveforms
HOW_TO_SET_A_KEY = "Set NILM_API_KEY to a long random text, such as the output of `openssl rand -hex 32`."


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NILM_", env_ignore_empty=True)

    api_key: SecretStr = Field(
        default=SecretStr(""), description="One key, or several with commas between them."
    )
    made_key: SecretStr = Field(
        default=SecretStr(""), description="How `serve` gives its workers the key that it made for a lake."
    )
    service_lake: str | None = Field(default=None, description="The lake whose history is served.")
    cors_origins: str = Field(default="", description="Origins of browser apps, with commas between them.")
    service_workers: int = Field(default=1, ge=1)
    access_log: bool = False

    @property
    def keys(self) -> list[str]:
        return _split(self.api_key.get_secret_value())

    @property
    def origins(self) -> list[str]:
        return _split(self.cors_origins)

    def check_host(self, host: str) -> None:
        """Refuse to listen beyond this machine without a key."""
        if not self.keys and not is_loopback(host):
            raise InputError(f"Serving on {host!r} needs an API key. {HOW_TO_SET_A_KEY}")


def read_settings() -> ServiceSettings:
    try:
        return ServiceSettings()
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"NILM_{str(fault['loc'][0]).upper()}: {fault['msg']}") from None


def check_lake(lake: Location | None) -> None:
    """Before any worker starts, since one that fails is started again for ever."""
    if lake is not None:
        from nilm_etl.core.storage import Storage
        from nilm_etl.lake.store.ledger import read_settings

        read_settings(Storage.at(lake))


def new_key() -> str:
    """Hexadecimal after a prefix, so no shell, spreadsheet or option parser takes it for anything else."""
    return f"nilm_{secrets.token_hex(24)}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
