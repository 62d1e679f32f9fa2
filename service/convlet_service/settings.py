"""Every setting of the server. Each is also a `CONVLET_*` variable."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    SecretStr,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from convlet.errors import ConvletError
from convlet.loading.options import OPTIONS, LoadOptions
from convlet.system import usable_memory
from convlet_service.system import MIB

Bytes = Annotated[ByteSize, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[list[str], NoDecode]

if TYPE_CHECKING:
    _LoadSettings = BaseSettings
else:  # a setting for each load option
    _LoadSettings = create_model(
        "_LoadSettings", __base__=BaseSettings, **dict.fromkeys(OPTIONS, (Any, None))
    )


class Settings(_LoadSettings):
    model_config = SettingsConfigDict(env_prefix="CONVLET_", env_ignore_empty=True)

    model: Names = Field(default_factory=list)
    models: Path | None = None
    default_model: str | None = None

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    workers: PositiveInt | None = None

    api_key: SecretStr | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    cors_origins: Names = Field(default_factory=list)

    max_body: Bytes = ByteSize(32 * MIB)
    max_pixels: PositiveInt = 120_000_000
    max_batch: PositiveInt = 64
    decode_memory: Bytes = Field(default_factory=lambda: ByteSize(usable_memory() * 2 // 5))
    queue_length: NonNegativeInt = 128
    queue_bytes: Bytes = Field(default_factory=lambda: ByteSize(usable_memory() // 8))

    upload_timeout: Seconds = 30
    deadline: Seconds = 60
    worker_timeout: Seconds = 20
    lame_duck: NonNegativeInt = 2
    drain_timeout: PositiveInt = 25
    watch_interval: Seconds = 1

    log_format: Literal["auto", "json", "text"] = "auto"
    log_requests: bool = True
    sysfs: Path = Path("/sys")

    @classmethod
    def read(cls, **options: Any) -> Self:
        """The options that were given, over the environment, over the defaults."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = f"CONVLET_{first['loc'][0]}".upper()
            raise ConvletError(f"{name} is {first['input']!r}. {first['msg']}.") from None

    @property
    def load_options(self) -> LoadOptions:
        return LoadOptions.parse({name: getattr(self, name) for name in OPTIONS})

    @field_validator("model", "cors_origins", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",") if part.strip()]
        return value

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, value: object) -> object:
        """Kubernetes sets CONVLET_PORT=tcp://... in every pod beside a Service named convlet."""
        return cls.model_fields["port"].default if str(value).startswith("tcp://") else value

    @model_validator(mode="after")
    def _check_load_options(self) -> Self:
        for name in OPTIONS:
            try:
                LoadOptions.parse({name: getattr(self, name)})
            except ConvletError as error:
                _, _, fault = str(error).partition(" ")  # it starts with the option's name
                raise ConvletError(f"CONVLET_{name.upper()} {fault}") from None
        return self

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ConvletError("CONVLET_TLS_KEY is set, so CONVLET_TLS_CERT must be set too.")
        return self
