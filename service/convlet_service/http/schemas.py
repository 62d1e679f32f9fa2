"""The shapes of requests and answers, as /docs shows them."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class Options(BaseModel):
    model: str = Field("", description="May be left out where there is a default or only one.")
    top_k: int = Field(5, ge=1, description="How many classes to give at most.")
    threshold: float = Field(0, ge=0, le=1, description="Leave out scores below this.")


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


class Answer(BaseModel):
    model: str
    version: str = Field(description="A hash of the model's content and manifest.")
    predictions: list[Prediction]
    timing_ms: Timing


class Error(BaseModel):
    error: str = Field(description="A sentence that names the cause.")
    code: str = Field(description="A stable word.")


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
    runs: int = Field(0, description="Images that this version has run.")
    steps: list[Step] = []


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Error} for status in statuses}


RUN_ERRORS = errors(400, 404, 408, 413, 415, 422, 503, 504)
