"""Device selection for networks."""

import copy
import ctypes
import sys
from functools import cache
from pathlib import Path

lazy import torch

from uwsep.support.errors import InputError
lazy from uwsep.models.network import Network


def is_cpu_device(device: str | torch.device) -> bool:
    """Return whether `device` resolves to the CPU. Only a possible GPU makes this load PyTorch."""
    if device == "cpu" or (device == "auto" and not _has_gpu_driver()):
        return True
    return resolve_device(device).type == "cpu"


@cache
def _has_gpu_driver() -> bool:
    """Return whether NVIDIA's driver or AMD's is installed, one of which PyTorch needs."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()
    return True


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"` specifies."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        resolved = torch.device(device)
    except RuntimeError, TypeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device is {device}, but PyTorch detects {torch.cuda.device_count()} GPUs: use cpu"
        )
    return resolved


def move_to_device[NetworkT: Network](network: NetworkT, device: str) -> NetworkT:
    """Return `network` in evaluation mode on `device`. It is copied if it is on another device."""
    target = resolve_device(device)
    if network.device.type != target.type or target.index not in (None, network.device.index):
        network = copy.deepcopy(network).to(target)
    # An unconditional eval() would add a tenth to the time of a short separation.
    return network.eval() if network.training else network


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        # `torch.cuda.is_bf16_supported` has this test, but applies it to the current GPU.
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device)[0] >= 8
    has_instructions = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.backends.mkldnn.is_available() and has_instructions
