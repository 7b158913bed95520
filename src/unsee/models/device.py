"""Where to compute, and in which type."""

import time
from dataclasses import dataclass

import psutil
import torch

from unsee.errors import InputError
from unsee.models import distributed

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def choose_compute(device: str = "auto", dtype: str = "auto") -> Compute:
    chosen = _device(device)
    if dtype == "auto":
        return Compute(chosen, torch.bfloat16 if is_fast_at_bfloat16(chosen) else torch.float32)
    if (known := DTYPES.get(_SHORT_NAMES.get(dtype, dtype))) is None:
        raise InputError(f"Unknown dtype {dtype!r}. Use auto, {', '.join(DTYPES)}.")
    return Compute(chosen, known)


def is_fast_at_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, a backward pass in bfloat16 can be 150 times as slow as in float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def exact(tensor: torch.Tensor) -> torch.Tensor:
    """In float64, which Apple's GPU lacks."""
    return (tensor.cpu() if tensor.is_mps else tensor).double()


def matrix_rate(compute: Compute) -> float:
    """Floating-point operations a second."""
    side = 4096 if compute.device.type == "cuda" else 768
    matrix = torch.ones(side, side, device=compute.device, dtype=compute.dtype)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)


def described(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple's GPU"
    return f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')}, threads: {torch.get_num_threads()}"


def free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and distributed.current().size > 1 and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("There is no mps here: it needs a Mac with Apple's GPU, and PyTorch built for it.")
        return torch.device(name)
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (name == "cuda" or index.isdecimal())):
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, mps, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no {name} here: PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return torch.device(kind, int(index)) if index else torch.device(kind)
