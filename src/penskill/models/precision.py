"""The device, and the precision that runs fastest on it."""

import time
from functools import cache

import torch

from penskill.errors import PenskillError
from penskill.models.products import Frozen, packs_bf16, packs_int8

FLOATS = {"fp32": torch.float32, "bf16": torch.bfloat16}
PRECISIONS = (*FLOATS, "int8")  # int8 is for reading and fitting. Outputs are then written in the faster float.
# What int8 costs in quality differs from model to model. It was measured on these weights.
BEAR_INT8 = {"d14ad6f96fa36ec36de5c44573ad0691f658830fe7df906a2c81476fda67a4fe"}  # SmolLM2-135M-Instruct


def choose_device(name: str | torch.device | None) -> torch.device:
    kind, _, index = str(name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise PenskillError(f'The device is "{name}". Use cpu, cuda or one such as cuda:1.')
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise PenskillError(f"torch finds no device {name}. Use cpu, or install a CUDA build of torch.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def check_precision(name: str, device: torch.device) -> None:
    if name not in ("auto", *PRECISIONS):
        raise PenskillError(f'The precision is "{name}". Use auto, {", ".join(FLOATS)} or int8.')
    if name == "int8" and not (device.type == "cpu" and packs_int8()):
        raise PenskillError("int8 needs an x86 CPU with AVX2, and a torch with oneDNN. Use the precision auto.")


def choose_precision(name: str, device: torch.device, weights: str = "") -> str:
    """`weights` is a fingerprint. int8 has been timed against fp32 alone, so `auto` never takes it over bf16."""
    check_precision(name, device)
    if name != "auto":
        return name
    name = faster_float(device)
    return "int8" if name == "fp32" and device.type == "cpu" and packs_int8() and weights in BEAR_INT8 else name


def faster_float(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if packs_bf16() and _bf16_is_faster() else "fp32"


def float_type(precision: str, device: torch.device) -> torch.dtype:
    return FLOATS[precision if precision in FLOATS else faster_float(device)]


@cache
def _bf16_is_faster() -> bool:
    """CPU flags do not tell: bf16 is three times as fast as fp32 with a unit for it, and slower when it is emulated."""
    weight = torch.ones(768, 512)
    products = [(Frozen(weight, None, dtype), weight[:256].to(dtype)) for dtype in FLOATS.values()]
    best = [float("inf")] * len(products)
    for _ in range(12):  # the least of several turns, since another process may hold the cores for some
        for at, (frozen, x) in enumerate(products):
            began = time.perf_counter()
            frozen(x)
            best[at] = min(best[at], time.perf_counter() - began)
    return best[1] < best[0]
