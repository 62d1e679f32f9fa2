"""The shapes of requests and answers, as /docs shows them."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class Prediction(BaseModel):
    index: int
    label: str
    score: float = Field(description="A probability.")


class Timing(BaseModel):
    queue: float
    decode: float
    preprocess: float
    inference: float
    total: float


class Error(BaseModel):
    error: str = Field(description="A message that names the cause.")
    code: str = Field(description="A stable word.")


class _Run(BaseModel):
    model: str
    version: str = Field(description="A hash of the model's content and manifest.")
    timing_ms: Timing
    warnings: list[str] = Field([], description="Only where a parameter was unknown.")


class _MayBeBlank(BaseModel):
    blank: bool = Field(False, description="Only where the model's input had almost no detail.")


class Result(_MayBeBlank):
    predictions: list[Prediction]
    embedding: list[float] = Field([], description="Only with `embedding=true`.")


class Answer(_Run, Result):
    pass


class BatchAnswer(_Run):
    results: list[Result | Error] = Field(description="In the order of the images or crops.")


class Features(_MayBeBlank):
    embedding: list[float]


class Embedding(_Run, Features):
    pass


class BatchEmbedding(_Run):
    results: list[Features | Error] = Field(description="In the order of the images or crops.")


class Input(BaseModel):
    name: str
    shape: list[int]
    dtype: str


class Model(BaseModel):
    id: str
    state: Literal["loading", "ready", "failed"]
    default: bool
    error: str | None = Field(description="Why its newest files did not load.")
    version: str | None = None
    precision: str | None = None
    device: str | None = None
    adapter: str | None = Field(
        default=None, description="Which GPU, and whether it is only software."
    )
    input: Input | None = None
    classes: int | None = None


class Models(BaseModel):
    models: list[Model]


class Step(BaseModel):
    name: str
    op: str
    algorithm: str
    shape: list[int] = Field(description="Of the output, channels last.")
    flops: int
    mean_ms: float | None


class ModelDetails(Model):
    crop: list[int] | None = Field(None, description="The model's own region: x, y, w and h.")
    crop_frame: list[int] | None = Field(
        None, description="The width and height of the photo that `crop` was chosen on."
    )
    resize: int | tuple[int, int] | str | None = Field(
        None, description="Its rule. All but `stretch` and `pad` keep only the middle of a region."
    )
    made: dict[str, str | bool | int | float] = Field({}, description="By what, when and of what.")
    runs: int = Field(0, description="Images that this version has run.")
    steps: list[Step] = []


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error} for status in statuses}


RUN_ERRORS = errors(400, 404, 408, 413, 415, 422, 503, 504)
