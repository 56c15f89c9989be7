"""The forward pass of a frozen Llama-family decoder, over tokens packed end to end.

Shapes add `N` for packed tokens, `L` for layers, `P` for key-value heads and `E` for the width of a head.
How tokens see each other is the caller's: reading, scoring and writing each bring their own attention.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penskill.errors import PenskillError
from penskill.models.adaptive import Adapters
from penskill.models.layout import SITES, Layout
from penskill.models.precision import float_type
from penskill.models.products import Frozen

# (layer, queries [N, H, E], keys [N, P, E], values [N, P, E]) to [N, H E]. None ends the pass. Queries come scaled.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor | None]


@dataclass(frozen=True)
class Layer:
    """`head_norm` [H + P, E] is Qwen3's norm of queries and keys."""

    sites: tuple[Frozen, ...]
    attention_norm: Tensor
    mlp_norm: Tensor
    head_norm: Tensor | None


class Llama:
    def __init__(self, layout: Layout, weights: dict[str, Tensor], precision: str, device: torch.device) -> None:
        self.layout, self.device, self.precision = layout, device, precision
        self.dtype = dtype = float_type(precision, device)
        self.heads, self.pairs, self.head_width = layout.num_attention_heads, layout.pairs, layout.head_width
        width = layout.hidden_size

        def take(name: str, *shape: int) -> Tensor:
            if name not in weights or weights[name].shape != shape:
                raise PenskillError(f"The model has no {name} of shape {list(shape)}. Download it again.")
            return weights[name].to(device)

        def fused(names: list[str], given: int, outputs: tuple[int, ...]) -> Frozen:
            parts = list(zip(names, outputs, strict=True))
            weight = [take(f"{name}.weight", size, given) for name, size in parts]
            bias = [take(f"{name}.bias", size) for name, size in parts if f"{names[0]}.bias" in weights]
            joined = torch.cat(weight) if len(weight) > 1 else weight[0]
            return Frozen(joined, torch.cat(bias) if bias else None, dtype)

        def layer(at: str) -> Layer:
            sites = (fused([at + name for name in SITES[site]], *shape) for site, shape in enumerate(layout.shapes))
            norms = (take(f"{at}{name}_layernorm.weight", width).to(dtype) for name in ("input", "post_attention"))
            head_norm = None
            if layout.model_type == "qwen3":
                q, k = (take(f"{at}self_attn.{name}_norm.weight", self.head_width) for name in "qk")
                head_norm = torch.stack([q] * self.heads + [k] * self.pairs).to(dtype)
            return Layer(tuple(sites), next(norms), next(norms), head_norm)

        self.embedding = take("model.embed_tokens.weight", layout.vocab_size, width)
        self.final_norm = take("model.norm.weight", width).to(dtype)
        head = self.embedding if layout.tie_word_embeddings else take("lm_head.weight", layout.vocab_size, width)
        self.logits, self._packed = Frozen(head, None, dtype), False
        self.layers = [layer(f"model.layers.{at}.") for at in range(layout.num_hidden_layers)]
        self.widths = [size for given, outputs in layout.shapes for size in (given, sum(outputs))] * len(self.layers)
        self._frequencies = layout.frequencies().to(device)
        self._scales = torch.tensor([[self.head_width**-0.5]] * self.heads + [[1.0]] * self.pairs, device=device)

    @property
    def rounds(self) -> bool:
        return self.precision == "int8"

    def pack(self) -> None:
        """Pack the weights on every thread. The first pass does so, if nothing has."""
        if self._packed:
            return
        self._packed = True
        sites = [site for layer in self.layers for site in layer.sites]
        rounded = [site.rounded for site in sites] if self.rounds else []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(attrgetter("packed"), [self.logits, *sites, *rounded]))

    def empty_memory(self, *rows: int, tokens: int) -> Tensor:
        """Zeroed room [L, 2, *rows, P, tokens, E] for keys and values."""
        shape = (len(self.layers), 2, *rows, self.pairs, tokens, self.head_width)
        if self.device.type != "cpu" or 0 in shape:
            return torch.zeros(shape, dtype=self.dtype, device=self.device)
        # NumPy asks for huge pages, which are zeroed when first used. That is several times as fast as torch.zeros.
        return torch.from_numpy(np.zeros(shape, f"i{self.dtype.itemsize}")).view(self.dtype)

    def run(
        self,
        tokens: Tensor,
        positions: Tensor,
        attend: Attend,
        adapters: Adapters | None = None,
        *,
        rough: bool = False,
    ) -> Tensor:
        """The final states [N, D]. With adapters, everything between the frozen products is in fp32.

        A `rough` pass is one that the precision int8 applies to.
        """
        self.pack()
        int8 = rough and self.rounds
        x = self.embedding[tokens].to(self.dtype if adapters is None else torch.float32)
        cos, sin = ((each * self._scales).to(x.dtype) for each in self._waves(positions[:, None, None]))

        def project(at: int, site: int, x: Tensor) -> Tensor:
            frozen = self.layers[at].sites[site]
            y = frozen.rounded(x) if int8 else frozen(x)
            return y if adapters is None else adapters(at * len(SITES) + site, x, y)

        for at, layer in enumerate(self.layers):
            heads = project(at, 0, self._norm(x, layer.attention_norm)).view(len(x), -1, self.head_width)
            turned, values = heads.split([self.heads + self.pairs, self.pairs], 1)
            if layer.head_norm is not None:
                turned = self._norm(turned, layer.head_norm)
            queries, keys = _rotate(turned, cos, sin).split([self.heads, self.pairs], 1)
            if (seen := attend(at, queries, keys, values)) is None:
                return x
            x = x + project(at, 1, seen.to(x.dtype))
            gate, up = project(at, 2, self._norm(x, layer.mlp_norm)).chunk(2, -1)
            x = x + project(at, 3, functional.silu(gate) * up)
        return self._norm(x, self.final_norm)

    def moved(self, keys: Tensor, by: int) -> Tensor:
        """Keys [..., E] as they would be if their text stood `by` positions later."""
        return _rotate(keys, *self._waves(by))

    def _waves(self, positions: Tensor | int) -> tuple[Tensor, Tensor]:
        angles = positions * self._frequencies
        return torch.cat([angles.cos()] * 2, -1), torch.cat([-angles.sin(), angles.sin()], -1)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], eps=self.layout.rms_norm_eps) * weight


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return (heads * cos).addcmul_(heads.roll(heads.shape[-1] // 2, -1), sin)


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """What queries [G, T, E] see in keys and values [G, S, E], under a mask that is added to their scores.

    The queries of one key head go together, so its keys are read once. On a CPU this takes about half the time of
    torch's fused attention.
    """
    return torch.bmm(torch.bmm(queries, keys.mT).add_(mask).softmax(-1), values)
