"""Products with a weight that never changes, each packed once for the library that runs it fastest."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Multiply = Callable[[Tensor], Tensor]
MIXED = 64  # inputs that are mixed together before they are rounded
LEVELS = 127  # on each side of zero


class Frozen:
    """x [N, in] times a weight [out, in]. The product is computed in `dtype`, and has x's type.

    With `int8`, the operands are rounded to 8 bits first. A weight is packed for each direction at its first use.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, *, int8: bool = False) -> None:
        # A weight that is stored in 16 bits can stay so under fp32 sums. Few rows take as long as it takes to read.
        narrow = weight.is_cpu and dtype == torch.float32 and weight.itemsize == 2 and _has_fbgemm()
        self._pack = _in_int8 if int8 else _in_fbgemm if narrow else None
        self._weight, self._dtype = weight if self._pack else weight.to(dtype), dtype
        self._bias = None if bias is None else bias.to(dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return _Product.apply(x, self) if x.requires_grad else self.product(x).to(x.dtype)

    def product(self, x: Tensor) -> Tensor:
        """In `dtype`, with no gradient."""
        return self.packed(x.to(self._dtype))

    def transposed(self, y: Tensor) -> Tensor:
        """y [N, out] times the weight, in y's type."""
        return self._backward(y.to(self._dtype)).to(y.dtype)

    @cached_property
    def rounded(self) -> Frozen:
        return Frozen(self._weight, self._bias, torch.float32, int8=True)

    @cached_property
    def packed(self) -> Multiply:
        if self._pack:
            return self._pack(self._weight, self._bias)
        if self._weight.is_cpu and self._dtype == torch.bfloat16 and packs_bf16():
            return _in_onednn(self._weight, self._bias)
        return partial(functional.linear, weight=self._weight, bias=self._bias)

    @cached_property
    def _backward(self) -> Multiply:
        return self._pack(self._weight.T, None) if self._pack else partial(torch.mm, mat2=self._weight)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, frozen: Frozen) -> Tensor:
        ctx.frozen = frozen
        return frozen.product(x).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.frozen.transposed(gradient), None


def packs_int8() -> bool:
    return _has_onednn() and _has_avx2()


def packs_bf16() -> bool:
    return _has_onednn() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


def _has_fbgemm() -> bool:
    return _has_avx2() and torch.backends.quantized.engine in ("x86", "fbgemm")


def _has_avx2() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def _in_fbgemm(weight: Tensor, bias: Tensor | None) -> Multiply:
    packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous().float(), bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda x: multiply(x, packed)


def _in_onednn(weight: Tensor, bias: Tensor | None) -> Multiply:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 64)  # or oneDNN would reorder it at each call
    return lambda x: torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")


def _in_int8(weight: Tensor, bias: Tensor | None) -> Multiply:
    """Each row has its own scale, so its batch does not matter.

    A few of a language model's inputs are far larger than the rest, and would use up the levels. So inputs and weights
    are both turned by a Hadamard matrix, which spreads those out and leaves the product as it was.
    """
    whole = _turn(weight.contiguous().float())
    # AVX2 adds the products of two neighbours in 16 bits. That cannot overflow if their weights' sum fits in 8.
    steps = torch.maximum(_peaks(whole), _peaks(whole[:, :-1:2] + whole[:, 1::2]))[:, 0] / LEVELS
    whole.div_(steps[:, None]).round_()
    offsets = whole.sum(1) * steps * -(LEVELS + 1)  # takes off the unsigned inputs' zero
    packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), [512, weight.shape[1]])
    given = 1.0, 0, packed, steps, torch.zeros(len(weight), dtype=torch.long), offsets, 1.0, 0, torch.float32

    def multiply(x: Tensor) -> Tensor:
        turned = _turn(x)
        scales = _peaks(turned) / LEVELS
        unsigned = turned.div_(scales).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(LEVELS + 1)  # adds 128
        y = torch.ops.onednn.qlinear_pointwise.default(unsigned, *given, "none", [], "").mul_(scales)
        return y if bias is None else y.add_(bias)

    return multiply


def _turn(rows: Tensor) -> Tensor:
    size = math.gcd(rows.shape[1], MIXED)
    return (rows.reshape(-1, size) @ _hadamard(size)).view(rows.shape)


def _peaks(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-20)


@cache
def _hadamard(size: int) -> Tensor:
    """An orthogonal one. `size` is a power of two."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) * 0.5**0.5, _hadamard(size // 2))
