"""How the Open Inference Protocol names a model's tensors."""

from convlet.backends.interface import TensorInfo


def datatype(info: TensorInfo) -> str:
    return info.dtype.upper().replace("FLOAT", "FP")


def dims(info: TensorInfo) -> list[int]:
    """The shape of one item of a batch."""
    return list(info.shape[1:] if len(info.shape) > 1 and info.shape[0] == 1 else info.shape)
