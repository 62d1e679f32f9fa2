"""Finds the GPU, once for each process."""

import functools
import logging
from dataclasses import dataclass
from typing import Any

from convlet.errors import ConvletError
from convlet.system.packages import install_command

# WebGPU's defaults. Asking for no more keeps the shaders within what small GPUs have.
LIMITS = {
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroups-per-dimension": 65_535,
}


@dataclass(frozen=True)
class Gpu:
    device: Any
    name: str
    timestamps: bool


@functools.cache
def find() -> Gpu:
    try:
        import wgpu
    except ImportError:
        raise ConvletError(
            f"the GPU device needs the gpu extra. Run: {install_command('convlet[gpu]')}"
        ) from None
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        features = {"timestamp-query"} & set(adapter.features)
        limits: Any = {name: min(most, adapter.limits[name]) for name, most in LIMITS.items()}
        device = adapter.request_device_sync(required_features=[*features], required_limits=limits)
    except (RuntimeError, wgpu.GPUError) as error:
        raise ConvletError(
            "no GPU adapter was found. Install the GPU's Vulkan or OpenGL ES driver, and give this "
            f"user access to /dev/dri, or use the CPU. ({' '.join(str(error).split()):.200})"
        ) from None
    software = adapter.info["adapter_type"] == "CPU"
    name = f"{adapter.info['device']}, {adapter.info['backend_type']}"
    if software:
        name = f"software adapter ({name})"
        logging.getLogger("convlet").warning(
            f"The GPU is a {name}, far slower than the CPU device."
        )
    return Gpu(device, name, bool(features))
