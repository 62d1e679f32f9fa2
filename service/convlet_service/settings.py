"""Every setting of the server. Each is also a `CONVLET_*` variable: see docs/serving.md."""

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
from convlet.image import FORMATS
from convlet.loading.options import OPTIONS, LoadOptions
from convlet.system.memory import usable_memory
from convlet_service.system import MIB

Bytes = Annotated[ByteSize, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[list[str], NoDecode]
_OTHER_SPELLINGS = {"JPG": "JPEG", "TIF": "TIFF", "HEIF": "HEIC"}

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
    grpc_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    workers: PositiveInt | None = None

    api_key: SecretStr | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    cors_origins: Names = Field(default_factory=list)

    image_formats: Names = Field(default_factory=lambda: list(FORMATS))
    max_connections: PositiveInt = 2048
    max_body: Bytes = ByteSize(32 * MIB)
    max_pixels: PositiveInt | None = None  # the engine's default counts only what is decoded
    max_batch: PositiveInt = 64
    decode_memory: Bytes = Field(default_factory=lambda: ByteSize(usable_memory() * 2 // 5))
    queue_length: NonNegativeInt = 128
    queue_bytes: Bytes = Field(default_factory=lambda: ByteSize(usable_memory() // 8))

    upload_timeout: Seconds = 30
    deadline: Seconds = 60
    worker_timeout: Seconds = 20
    compile_timeout: Seconds = 600
    lame_duck: NonNegativeInt = 2
    drain_timeout: PositiveInt = 25
    watch_interval: Seconds = 1

    log_format: Literal["auto", "json", "text"] = "auto"
    log_requests: bool = True
    sysfs: Path = Path("/sys")

    @classmethod
    def read(cls, **options: Any) -> Self:
        """Reads the settings. `options` override the environment, unless they are None."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            name = f"CONVLET_{first['loc'][0]}".upper()
            raise ConvletError(f"{name} is {first['input']!r}. {first['msg']}.") from None

    @property
    def load_options(self) -> LoadOptions:
        return LoadOptions.parse({name: getattr(self, name) for name in OPTIONS})

    @field_validator("model", "cors_origins", "image_formats", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        if isinstance(value, str):
            return [part.strip() for part in value.split(",") if part.strip()]
        return value

    @field_validator("image_formats")
    @classmethod
    def _name_formats(cls, given: list[str]) -> list[str]:
        known = {name.upper(): name for name in FORMATS} | _OTHER_SPELLINGS
        if wrong := [name for name in given or [""] if name.upper() not in known]:
            choices = ", ".join(FORMATS)
            raise ConvletError(f"CONVLET_IMAGE_FORMATS is given {wrong[0]!r}. Use {choices}.")
        return list(dict.fromkeys(known[name.upper()] for name in given))

    @field_validator("api_key", mode="before")
    @classmethod
    def _strip_key(cls, value: object) -> object:
        """A key that was kept in a file ends in a newline, which no client can send."""
        if isinstance(value, str) and not (value := value.strip()):
            raise ConvletError("CONVLET_API_KEY is blank. Give it a key, or leave it unset.")
        return value

    @model_validator(mode="before")
    @classmethod
    def _ignore_service_links(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Kubernetes sets CONVLET_PORT=tcp://... in every pod beside a Service named convlet."""
        links = [key for key in ("port", "grpc_port") if str(given.get(key)).startswith("tcp://")]
        return {key: value for key, value in given.items() if key not in links}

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
