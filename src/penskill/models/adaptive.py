"""The adaptive layer: y = W x + U (σ ⊙ V x), where only σ differs between rows (Peng et al.).

A backbone has one at each of its sites. Their factors are kept side by side in one matrix [rank, Σ (in + out)]: the
first site's V, its U, the second site's V and so on. Ranks can then be joined, padded and stored as rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def adapt(x: Tensor, v: Tensor, sigma: Tensor | None, u: Tensor, onto: Tensor | None = None) -> Tensor:
    """U (σ ⊙ V x) [N, out] from x [N, in], v [R, in], σ [N, R] and u [R, out]. It is added in place to `onto`."""
    inner = functional.linear(x, v)
    if sigma is not None:
        inner = inner * sigma
    return inner @ u if onto is None else onto.addmm_(inner, u)


def split_factors(factors: Tensor, widths: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """Each site's V and U. `widths` are the sites' input and output widths, in turn."""
    parts = factors.split(list(widths), -1)
    return list(zip(parts[::2], parts[1::2], strict=True))


def new_factors(rank: int, widths: Sequence[int], rng: torch.Generator | None = None) -> Tensor:
    """Factors that change nothing yet: V is random and U is zero."""
    factors = torch.zeros(rank, sum(widths))
    for v, _ in split_factors(factors, widths):
        v.copy_((torch.rand(v.shape, generator=rng) * 2 - 1) * v.shape[1] ** -0.5)
    return factors


class Adapters:
    """The skills of one forward pass over N tokens.

    `basis` holds the space's factors, and sigma [N, sites, R] weighs them. `own` holds skills' own factors: [R, width]
    if every token has the same, or [B, R, width] for B rows of equally many tokens. Factors that every token has
    are joined, so that a site takes two products for them all.
    """

    def __init__(self, widths: Sequence[int], basis: Tensor | None, sigma: Tensor | None, own: Tensor | None) -> None:
        common = [] if basis is None else [split_factors(basis, widths)]
        self._own = [] if own is None else split_factors(own, widths)
        if own is not None and own.ndim == 2:
            common.append(self._own)
            self._own = []
            sigma = None if sigma is None else functional.pad(sigma, (0, len(own)), value=1)
        sites = zip(*common, strict=True)
        self._common = [tuple(map(torch.cat, zip(*pairs, strict=True))) for pairs in sites]
        self._sigma = [None] * len(self._common) if sigma is None else sigma.unbind(1)

    def __call__(self, site: int, x: Tensor, y: Tensor) -> Tensor:
        """Add the skills' part to y = W x."""
        if self._common:
            v, u = self._common[site]
            y = adapt(x, v, self._sigma[site], u, y)
        if self._own:
            v, u = self._own[site]
            rows = len(v)
            y.view(rows, -1, y.shape[1]).baddbmm_(torch.bmm(x.view(rows, -1, x.shape[1]), v.mT), u)
        return y
