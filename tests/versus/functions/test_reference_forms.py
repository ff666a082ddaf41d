"""References that torch cannot run in float64 as they are."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.nn.attention import flex_attention as flex

from lanekit.devices.torch.precision import precision
from support.checking import passes, refusal, spare_repeats
from support.device_asserts import gpu_in_use
from support.metal import metal, on_metal
from versus import BadReference, check, compare

pytestmark = pytest.mark.filterwarnings("ignore:finite-only", "ignore:flex_attention called")
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    spare_repeats(monkeypatch)
    torch.manual_seed(0)


def attention(q, k, v, bias, diagonal=0):
    keeps = torch.ones(16, 16, dtype=torch.bool).tril(diagonal)
    return (q @ k.mT / 4 + bias).masked_fill(~keeps, -torch.inf).softmax(-1) @ v


def flex_attention(q, k, v, bias):
    mask = flex.create_block_mask(lambda b, h, i, j: i >= j, None, None, 16, 16, device="cpu")
    return flex.flex_attention(q, k, v, lambda score, b, h, i, j: score + bias[i, j], mask)


@pytest.mark.parametrize("backward", [False, True])
def test_flex_attention(backward, monkeypatch):
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)  # a CPU has no backward pass
    args, operator = (*randn(3, 1, 2, 16, 16), randn(16, 16)), flex.flex_attention_hop
    with gpu_in_use(backward):
        assert passes(attention, flex_attention, args, backward=backward)
    assert "wrong" in refusal(lambda *x: attention(*x, diagonal=1), flex_attention, args)
    assert flex.flex_attention_hop is operator


@pytest.mark.parametrize(
    "shapes",
    [((24, 8), (3, 8, 16)), ((3, 16, 8), (8, 24)), ((8, 24), (24, 16)), ((3, 8, 8), (3, 8, 16))],
)
def test_grouped_mm_in_float64_is_torchs(shapes):
    x, y = map(randn, shapes)
    ends = None if x.ndim == y.ndim == 3 else torch.tensor([8, 8, 24], dtype=torch.int32)
    with precision(wide=True):
        exact = F.grouped_mm(x, y, offs=ends)
    assert exact.dtype == torch.float64
    torch.testing.assert_close(exact.float(), F.grouped_mm(x, y, offs=ends))


@pytest.mark.parametrize("backward", [False, True])
def test_grouped_mm(backward):
    def reference(x, w, ends):
        return F.grouped_mm(x, w, offs=ends)

    def by_rows(x, w, ends, right=True):
        groups = torch.bucketize(torch.arange(len(x)), ends, right=right)
        return (x[:, None] @ w[groups])[:, 0]

    args = randn(24, 8), randn(3, 8, 16), torch.tensor([4, 16, 24], dtype=torch.int32)
    assert passes(by_rows, reference, args, backward=backward)
    assert "wrong" in refusal(lambda *x: by_rows(*x, right=False), reference, args)


def test_scaled_mm_with_scales_for_blocks():
    x, w = randn(4, 256).to(FP8), randn(256, 384).to(FP8)
    x_scales, w_scales = torch.rand(4, 2), torch.rand(2, 3)
    with precision(wide=True):
        exact = torch._scaled_mm(x, w, x_scales, w_scales, out_dtype=torch.bfloat16)
    blocks = x.double().view(4, 2, 128), w.double().view(2, 128, 3, 128)
    expected = torch.einsum("mbk,bkcn,mb,bc->mcn", *blocks, x_scales.double(), w_scales.double())
    torch.testing.assert_close(exact, expected.flatten(1))


def test_the_public_scaled_mm():
    x, w, scale = randn(16, 32).to(FP8), randn(16, 32).to(FP8), torch.tensor(0.5)
    whole = F.ScalingType.TensorWise
    with precision(wide=True):
        exact = F.scaled_mm(x, w.T, scale, whole, scale, whole)
        with pytest.raises(NotImplementedError, match="float64 form"):
            F.scaled_mm(x, w.T, scale, F.ScalingType.BlockWise1x32, scale, whole)
    torch.testing.assert_close(exact, x.double() @ w.double().T / 4)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_an_rnn_with_dropout_has_a_backward_pass_in_cudnn(kind):
    modes = set()

    def note(rnn, _):
        modes.add((rnn.training, rnn.dropout))

    rnn, x = kind(4, 4, num_layers=2, dropout=0.5), randn(3, 2, 4)
    rnn.register_forward_pre_hook(note)
    assert passes(rnn, rnn, (x,), backward=True, fixed=["weights"])
    assert modes == {(True, 0.5), (True, 0)}  # the first is from the search for random numbers
    assert (rnn.training, rnn.dropout) == (True, 0.5)
    assert passes(rnn, rnn, (x,), fixed=["weights"]) and (False, 0.5) in modes


def test_without_float64_all_of_a_reference_runs_on_the_host_and_results_say_so():
    def gathered(x, at, keeps, counts):
        assert x.is_mps == at.is_mps == keeps.is_mps
        counts += keeps
        return x[at] * keeps * signs

    with metal():
        signs = on_metal(torch.arange(8) % 2 * 2 - 1)
        made = randn(16), torch.randperm(16)[:8], torch.arange(8) < 5, torch.arange(8)
        args = tuple(map(on_metal, made))
        checked = check(gathered, gathered, args, inplace=[3], seed=0)
        compared = compare([torch.sin, torch.sin], args[:1], time_limit=0.01)
    assert checked.probes and "no float64, so the reference ran on the host" in str(checked)
    assert "no float64" in str(compared)
    assert "float64" not in str(check(torch.sin, torch.sin, (randn(16),)))


def test_a_first_contender_without_a_float64_form_is_told_of_reference():
    def only_narrow(x):
        return x.view(torch.int32).view(torch.float32).reshape(x.shape) * 2

    contenders, args = [only_narrow, lambda x: x + x], (randn(16),)
    with pytest.raises(BadReference, match=r"only_narrow is the reference.*`reference=`"):
        compare(contenders, args)
    with pytest.raises(BadReference) as raised:
        compare(contenders, args, reference=only_narrow)
    assert "`reference=`" not in str(raised.value)
