"""Choosing a device, and a precision that it really supports."""

import torch

from skyspeck.core.errors import SettingsError

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    present = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name.lower() == "auto":
        name = next(kind for kind in ("cuda", "mps", "cpu") if present[kind])
    kind, _, index = name.lower().partition(":")
    if kind not in present or (index and not index.isdigit()):
        raise SettingsError(f"--device {name} is not known. Use auto, cpu, cuda, cuda:N or mps.")
    if not present[kind] or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise SettingsError(f"--device {name}: torch finds no such device on this machine. Use --device cpu.")
    return torch.device(name.lower())


def runs_bf16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Where it is emulated it is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_precision(device: torch.device, wanted: str) -> str:
    if device.type == "mps" and wanted not in ("auto", "fp32"):
        raise SettingsError(f"--device mps trains in fp32 only. Leave out precision={wanted}.")
    if wanted != "auto":
        return wanted
    return "bf16" if runs_bf16(device) else "fp16" if device.type == "cuda" else "fp32"


def mixed_precision(device: torch.device, precision: str) -> torch.autocast:
    # Given float32 as its type, autocast warns on some devices even when it is switched off.
    return torch.autocast(device.type, _DTYPES.get(precision), enabled=precision in _DTYPES)
