"""The adaptive layer: y = W x + U (σ ⊙ V x), where only σ differs between rows (Peng et al.).

A backbone has one at each of its sites. Their factors are kept side by side in one matrix [rank, Σ (in + out)]: the
first site's V, its U, the second site's V and so on. Ranks can then be joined, padded and stored as rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

Sites = Sequence[tuple[Tensor, Tensor]]


def adapt(x: Tensor, v: Tensor, sigma: Tensor | None, u: Tensor, onto: Tensor | None = None) -> Tensor:
    """U (σ ⊙ V x) [N, out] from x [N, in], v [R, in], σ [N, R] and u [R, out]. It is added in place to `onto`."""
    inner = functional.linear(x, v)
    if sigma is not None:
        inner = inner * sigma
    return inner @ u if onto is None else onto.addmm_(inner, u)


def split_factors(factors: Tensor, widths: Sequence[int]) -> Sites:
    """Each site's V and U. `widths` are the sites' input and output widths, in turn."""
    parts = factors.split(list(widths), -1)
    return list(zip(parts[::2], parts[1::2], strict=True))


def new_factors(rank: int, widths: Sequence[int], rng: torch.Generator | None = None) -> Tensor:
    """Factors that change nothing yet: V is random and U is zero."""
    factors = torch.zeros(rank, sum(widths))
    for v, _ in split_factors(factors, widths):
        v.copy_((torch.rand(v.shape, generator=rng) * 2 - 1) * v.shape[1] ** -0.5)
    return factors


def join_factors(widths: Sequence[int], *factors: Tensor | None) -> Sites:
    """Each site's V and U with the ranks of all the factors [R, width], so that it takes two products for them all."""
    given = [split_factors(each, widths) for each in factors if each is not None]
    return [(torch.cat([v for v, _ in site]), torch.cat([u for _, u in site])) for site in zip(*given, strict=True)]


class Adapters:
    """The skills of one forward pass over N tokens.

    Every token has the `common` factors. sigma [N, sites, R] weighs their first ranks, which are the space's.
    `own` are factors [B, R, width] that differ between B rows of equally many tokens.
    """

    def __init__(self, common: Sites, sigma: Tensor | None, own: Sites = ()) -> None:
        self._common, self._own = common, own
        self._sigma: Sequence[Tensor | None] = [None] * len(common)
        if sigma is not None:
            self._sigma = functional.pad(sigma, (0, len(common[0][0]) - sigma.shape[2]), value=1).unbind(1)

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
