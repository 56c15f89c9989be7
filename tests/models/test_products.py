import pytest
import torch

from penskill import PenskillError
from penskill.models.precision import choose_precision
from penskill.models.products import Frozen, packs_int8

CPU = torch.device("cpu")
with_int8 = pytest.mark.skipif(not packs_int8(), reason="this machine has no int8 products")


def operands(inputs=192):
    torch.manual_seed(0)
    return torch.randn(70, inputs).bfloat16(), torch.randn(70).bfloat16(), torch.randn(9, inputs)


def error(ours, exact):
    return ((ours - exact).norm(dim=1) / exact.norm(dim=1)).max()


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float16, torch.float32])
def test_fp32_loses_nothing_of_a_stored_weight_in_either_direction(stored):
    _, bias, x = operands()
    weight, slope = (0.1 * torch.randn(70, 192)).to(stored), torch.randn(9, 70)
    y = Frozen(weight, bias, torch.float32)(x.requires_grad_())
    assert error(y, x.double() @ weight.double().T + bias) < 1e-5
    assert error(torch.autograd.grad(y, x, slope)[0], slope.double() @ weight.double()) < 1e-5


@with_int8
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("inputs", [192, 40, 33])
def test_int8_is_near_for_rows_of_any_size(dtype, inputs):
    weight, bias, x = operands(inputs)
    x = (x * torch.logspace(-4, 4, 9)[:, None]).to(dtype)
    x[4] = 0
    y = Frozen(weight, bias, dtype).rounded(x)
    assert y.dtype == dtype and error(y, x.double() @ weight.double().T + bias) < 0.03


@with_int8
def test_int8_is_near_backwards_too():
    weight, bias, x = operands()
    y, slope = Frozen(weight, bias, torch.float32).rounded(x.requires_grad_()), torch.randn(9, 70)
    assert 0.001 < error(torch.autograd.grad(y, x, slope)[0], slope.double() @ weight.double()) < 0.03


@with_int8
def test_int8_keeps_small_inputs_beside_a_huge_one():
    weight, _, x = operands()
    weight[:, 5], x[:, 5] = 0, 100
    assert error(Frozen(weight, None, torch.float32).rounded(x), x @ weight.float().T) < 0.15  # unturned, it is 0.45


@with_int8
def test_int8_sums_do_not_overflow_at_the_top_of_both_ranges():
    first = torch.zeros(1, 64).index_fill(1, torch.tensor([0]), 1)  # turned, all its entries are the largest
    # The weights round from 63.5 to 64. An overflow would give a product near 0.
    assert Frozen(first, None, torch.float32).rounded(first).item() == pytest.approx(1, abs=0.01)


def test_without_onednn_the_choice_is_fp32_and_int8_is_refused(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert choose_precision("auto", CPU) == "fp32"
    with pytest.raises(PenskillError, match="int8 needs"):
        choose_precision("int8", CPU)


@pytest.mark.parametrize("has_bf16", [False, True])
def test_auto_is_a_float(monkeypatch, has_bf16):
    monkeypatch.setattr("penskill.models.precision.packs_bf16", lambda: has_bf16)
    assert choose_precision("auto", CPU) in ("fp32", "bf16")[: 1 + has_bf16]
