"""The program's attention and experts, on each rank's shards, against PyTorch on the whole.

They run on a GPU where there is one, and so take its fused kernels.
"""

import types

import pytest
import torch
from torch.nn import functional as F

from shardwright.torch import _memory
from shardwright.torch._program import Axis, Cut, Layout, experts, fused_attention, operator
from shardwright.torch._program.rank import Rank
from shardwright.torch._program.spans import Span, causal_spans

PLACE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = torch.bfloat16 if PLACE.type == "cuda" else torch.float32
TOLERANCE = 3e-2 if PLACE.type == "cuda" else 1e-5
LENGTH = 384 if PLACE.type == "cuda" else 48
DEVICES = Axis(1, 3)


def drawn(*shape):
    return torch.randn(shape, device=PLACE).to(DTYPE).double().requires_grad_()


def assert_near(found, wanted):
    assert (found.double() - wanted).norm() <= TOLERANCE * wanted.norm()


def on_each_device(row, rule, loops, split, inputs, seed, **attributes):
    """The result and the inputs' gradients, put together from every device's."""
    terms = rule.replace("->", ",").split(",")
    tensors = [*inputs, seed]
    totals = [torch.zeros_like(x) if torch.is_tensor(x) else None for x in tensors]
    dtypes = [
        x.dtype if torch.is_tensor(x) and not x.is_floating_point() else DTYPE for x in tensors
    ]
    wanted = [i for i, x in enumerate(inputs) if torch.is_tensor(x) and x.requires_grad]
    for device in range(DEVICES.size):
        with _memory.alone(device, DEVICES.size), torch.no_grad():
            rank = Rank(1, DEVICES.size, 0, PLACE, False)
            kernel = operator(rank, row, rule, loops, split, dtypes, **attributes)

            def window(x, term, device=device):
                letters = [chr(ord("a") + cut.dim) for cut in split.cuts]
                pairs = zip(letters, split.cuts, strict=True)
                cuts = tuple(cut._replace(dim=term.index(f)) for f, cut in pairs if f in term)
                return Layout(x.shape, cuts).window(x, device)

            *own, own_seed = (
                window(x, term).to(dtype).contiguous() if torch.is_tensor(x) else x
                for x, term, dtype in zip(tensors, terms, dtypes, strict=True)
            )
            y, statistics = kernel(*own)
            found = kernel.backward(own_seed, own, dict.fromkeys(wanted), y, statistics)
            for i, x in zip([*wanted, -1], [*found, y], strict=True):
                place = window(totals[i], terms[i])
                place += x.reshape(place.shape)
    return totals[-1], {i: totals[i] for i in wanted}


def check(wanted, inputs, *arguments, **attributes):
    seed = drawn(*wanted.shape).detach()
    y, gradients = on_each_device(*arguments, inputs, seed, **attributes)
    assert_near(y, wanted)
    right = torch.autograd.grad(wanted, [inputs[i] for i in gradients], seed)
    for found, own in zip(gradients.values(), right, strict=True):
        assert_near(found, own)


SPLITS = {
    "heads": Cut(1, DEVICES, 1, 3),
    "blocks": Cut(3, DEVICES, LENGTH // 3, 3),
    "stripes": Cut(3, DEVICES, LENGTH // 12, 3),
    "uneven": Cut(3, DEVICES, LENGTH // 8, 4),
}
FORMS = {
    "causal": {"causal": 1},
    "plain": {},
    "window": {"causal": 1, "sliding_window": LENGTH // 5},
    "chunks": {"causal": 1, "chunk": LENGTH // 4},
    "capped": {"causal": 1, "soft_cap": 1.5},
    "sinks": {"causal": 1},
    "narrow values": {"causal": 1},
    "masked": {},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("split", SPLITS)
def test_attention(form, split):
    torch.manual_seed(0)
    width, settings = 32 if form == "narrow values" else 64, FORMS[form]
    q, k, v = drawn(2, LENGTH, 3, 2, 64), drawn(2, LENGTH, 3, 64), drawn(2, LENGTH, 3, width)
    mask = drawn(LENGTH, LENGTH) if form == "masked" else 0.0
    scores = torch.einsum("adbce,afbe->abcdf", q, k) / 8
    scores = torch.tanh(scores / 1.5) * 1.5 if form == "capped" else scores + mask
    row, key = torch.arange(LENGTH, device=PLACE)[:, None], torch.arange(LENGTH, device=PLACE)
    window, chunk = settings.get("sliding_window", LENGTH), settings.get("chunk", LENGTH)
    if settings.get("causal"):
        visible = (key <= row) & (key > row - window) & (key // chunk == row // chunk)
        scores = scores.masked_fill(~visible, -torch.inf)
    inputs, rule = [q, k, v, mask], f"adbce,afbe,afbg,{'df' if form == 'masked' else ''}"
    if form == "sinks":
        inputs, rule = [*inputs, drawn(3, 2)], f"{rule},bc"
        scores = torch.cat([scores, inputs[4][..., None, None].expand(*scores.shape[:-1], 1)], 4)
    wanted = torch.einsum("abcdf,afbg->abcdg", scores.softmax(4)[..., :LENGTH], v)
    layout = Layout((2, 3, 2, LENGTH, 64, LENGTH, width), (SPLITS[split],))
    loops = (0, 0, 0, 1, 3, 2, 4)
    check(wanted, inputs, "attention", f"{rule}->abcdg", loops, layout, scale=1 / 8, **settings)


@pytest.mark.parametrize(
    "cut", [Cut(0, DEVICES, 1, 37), Cut(2, DEVICES, 1, 7), Cut(4, DEVICES, 16, 3)]
)
def test_experts_take_any_count_of_tokens(cut):
    torch.manual_seed(0)
    x, gates, up, down = drawn(37, 32), drawn(37, 2), drawn(7, 2, 48, 32), drawn(7, 32, 48)
    chosen = torch.rand(37, 6, device=PLACE).topk(2).indices
    chosen += chosen > 2  # one expert gets no token
    both = torch.einsum("af,abdef->abde", x, up[chosen])
    hidden = F.silu(both[:, :, 0]) * both[:, :, 1]
    wanted = torch.einsum("ab,abe,abfe->af", gates, hidden, down[chosen])
    check(
        *(wanted, [x, chosen, gates, up, down], "routed_mlp", "af,ab,ab,cdef,cfe->af"),
        *((0, 1, 2, 3, 4, 5), Layout((37, 2, 7, 2, 48, 32), (cut,))),
        **{"projections": 2, "matrices": 1, "activation": (("silu", 0), ("mul", 2, 1))},
    )


def on_a_gpu(*shape):
    """As much of a tensor as the choice of a kernel reads."""
    facts = {"is_cuda": True, "is_cpu": False, "dtype": torch.bfloat16, "element_size": lambda: 2}
    return types.SimpleNamespace(shape=shape, **facts)


def test_cudnn_is_asked_about_the_operands_that_it_would_get(monkeypatch):
    asked = []
    monkeypatch.setattr(fused_attention, "sdpa_choice", lambda shapes, *_: asked.append(shapes))
    monkeypatch.setattr(fused_attention, "flash_trains", lambda *_: True)
    operands = torch.empty(2, 4, 4, 16), torch.empty(2, 2, 8, 16), torch.empty(2, 2, 8, 8)
    spans = list(causal_spans(((1, 2), (3, 4), (5, 6), (7, 8)), 8, 0, 0))
    for span in spans:
        fused_attention.choose(*(on_a_gpu(*x.shape) for x in operands), span, 0)
    assert asked == [tuple(x.shape for x in span.cut(*operands)) for span in spans]
    assert asked[0][1] == (8, 2, 1, 16)  # a single key, which cuDNN refuses


@pytest.mark.parametrize("answer", [True, False])
def test_flash_attention_is_taken_only_if_pytorch_would_train_with_it(answer, monkeypatch):
    def can_use(question):
        assert question.query.requires_grad and torch.is_grad_enabled()
        assert (question.query.shape[3], question.dropout) == (256, 0.25)
        return answer

    monkeypatch.setattr(torch.backends.cuda, "can_use_flash_attention", can_use)
    monkeypatch.setattr(torch, "empty", lambda size, dtype, device: torch.zeros(size, dtype=dtype))
    monkeypatch.setattr(fused_attention, "flash_trains", fused_attention.flash_trains.__wrapped__)
    x, rows = on_a_gpu(1, 2, 16, 256), slice(0, 16)
    with torch.no_grad():
        kernel = fused_attention.choose(x, x, x, Span(rows, rows), 0.25)
    assert isinstance(kernel, fused_attention.Flash) if answer else kernel is None


def test_a_grouped_product_gets_only_what_cuda_takes():
    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.bfloat16)

    rows, stack = zeros(24, 16), zeros(3, 16, 8)
    for a, b in (rows, stack), (rows, zeros(3, 8, 16).mT), (rows.mT, rows), (rows[:1].mT, rows[:1]):
        assert experts.is_one_product(a, b, 3)
    for reason, (a, b) in {
        "the first element": (rows, zeros(385)[1:].view(3, 16, 8)),
        "the second matrix": (rows, zeros(3, 129)[:, :128].view(3, 16, 8)),
        "the second row": (rows, zeros(3, 16, 12)),
        "rows that overlap": (zeros(16).expand(24, 16), stack),
        "a run of rows": (zeros(16, 24).mT, stack),
        "a run that is summed": (zeros(16, 24), rows),
        "a run that is summed, on the right": (rows.mT, zeros(16, 24).mT),
    }.items():
        assert not experts.is_one_product(a, b, 3), reason
    assert not experts.is_one_product(rows, zeros(1024, 16, 8), 1024)
