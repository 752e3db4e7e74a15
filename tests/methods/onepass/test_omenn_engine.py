import copy
import math

import pytest
import tiny
import torch
from torch import nn
from torch.nn import functional as F

from attriflow import AttriflowError, decompose
from attriflow.methods.onepass import cells
from attriflow.methods.onepass.engine import PassSettings, decompose_checked


@pytest.fixture(autouse=True)
def double_precision():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def placed(function, x, axes):
    (first_class,) = decompose_checked(
        lambda _: function,
        x,
        lambda out: [F.one_hot(out.new_zeros(len(out)).long(), out.shape[1])],
        PassSettings(axes=axes),
    )
    return first_class


def affine(matrix, offset=None):
    """The matrix on (x, 1)."""
    offset = torch.zeros(len(matrix)) if offset is None else offset
    return torch.cat([torch.cat([matrix, offset[:, None]], 1), torch.eye(matrix.shape[1] + 1)[-1:]])


@pytest.mark.parametrize("fused", [False, True])
def test_transformer_equals_the_explicit_product_of_its_layer_matrices(fused):
    tokens, width = 3, 4
    norm, q, k, v, up, down, head = tiny.like_trained(
        nn.ModuleList([nn.LayerNorm(width), *(nn.Linear(width, width) for _ in range(5)), nn.Linear(width, 2)])
    ).requires_grad_(False)

    def network(x):
        h = norm(x)
        mixed = F.scaled_dot_product_attention(q(h), k(h), v(h)) if fused else (q(h) @ k(h).mT / 2).softmax(-1) @ v(h)
        x = x + mixed
        return head((x + down(F.gelu(up(x))))[:, -1])

    def each_token(layer):
        return affine(torch.kron(torch.eye(tokens), layer.weight), layer.bias.repeat(tokens))

    def residual(branch):
        return branch + torch.diag(torch.tensor([1.0] * (tokens * width) + [0.0]))

    x = torch.randn(tokens, width)
    point = torch.cat([x.flatten(), torch.ones(1)])
    scales = (x.var(-1, correction=0) + norm.eps).rsqrt()
    normalise = affine(
        torch.kron(torch.diag(scales), norm.weight[:, None] * (torch.eye(width) - 1 / width)), norm.bias.repeat(tokens)
    )
    attend = affine(torch.kron((q(norm(x)) @ k(norm(x)).T / 2).softmax(-1), torch.eye(width)))
    first = residual(attend @ each_token(v) @ normalise)
    gates = affine(torch.diag(torch.special.ndtr((each_token(up) @ first @ point)[:-1])))
    second = residual(each_token(down) @ gates @ each_token(up))
    row = (affine(torch.kron(torch.eye(tokens)[-1:], head.weight), head.bias) @ second @ first)[1]

    result = decompose(network, x[None], 1)
    torch.testing.assert_close(result.weight.flatten(), row[:-1] * x.flatten())
    torch.testing.assert_close(result.bias[0], row[-1])
    torch.testing.assert_close(result.output, network(x[None])[:, 1])


def cnn():
    layers = [
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 3),
        nn.ReLU(),
    ]
    return tiny.like_trained(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3)))


def test_weight_part_is_gradient_x_input_on_a_relu_network():
    model, x = cnn(), torch.randn(2, 3, 8, 8, requires_grad=True)
    (gradient,) = torch.autograd.grad(model(x)[[0, 1], [2, 0]].sum(), x)
    result = decompose(model, x, [2, 0])
    torch.testing.assert_close(result.weight, gradient * x)
    assert result.bias.abs().min() > 1e-3


@pytest.mark.parametrize("relu", [nn.ReLU(), nn.ReLU(inplace=True), F.relu, torch.relu_, lambda x: x.clamp(min=0)])
def test_every_spelling_of_relu_gives_the_same_map(relu):
    model, x = cnn(), torch.randn(2, 3, 8, 8)
    expected, found = (
        placed(model, x, [2, 3]),
        placed(lambda x: model[6:](relu(model[3:5](relu(model[:2](x))))), x, [2, 3]),
    )
    torch.testing.assert_close((found.weight, found.bias_map), (expected.weight, expected.bias_map))


def test_gelu_keeps_its_value_where_its_gradient_vanishes():
    assert decompose(F.gelu, torch.tensor([[-0.75]]), 0).weight.item() == pytest.approx(-0.17, abs=1e-3)


def test_other_activations_take_the_secant_and_the_slope_at_zero():
    result = decompose(lambda x: torch.sigmoid(x.sum(1, keepdim=True)), torch.tensor([[1.0, -1.0], [2.0, 0.0]]), 0)
    torch.testing.assert_close(result.weight, torch.tensor([[0.25, -0.25], [1 / (1 + math.exp(-2)) - 0.5, 0]]))
    torch.testing.assert_close(result.bias, torch.tensor([0.5, 0.5]))


def centred(x):
    return x - x.mean(-1, keepdim=True)


BY_HAND = {
    "gelu": (F.gelu, lambda x: 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))),
    "gelu_tanh": (
        nn.GELU("tanh"),
        lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    ),
    "silu": (F.silu, lambda x: x * torch.sigmoid(x)),
    "silu_quotient": (F.silu, lambda x: x / (1 + torch.exp(-x))),
    "mish": (F.mish, lambda x: x * F.softplus(x).tanh()),
    "hardswish": (F.hardswish, lambda x: x * F.relu6(x + 3) / 6),
    "elu": (F.elu, lambda x: torch.where(x > 0, x, x.exp() - 1)),
    "layer_norm": (
        lambda x: F.layer_norm(x, (6,)),
        lambda x: centred(x) / torch.sqrt(centred(x).pow(2).mean(-1, keepdim=True) + 1e-5),
    ),
    "rms_norm": (
        lambda x: F.rms_norm(x, (6,), eps=1e-6),
        lambda x: x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6),
    ),
    "swiglu": (lambda x: F.silu(x) * x.flip(-1), lambda x: x * x.sigmoid() * x.flip(-1)),
    "softmax": (
        lambda x: (x @ x.mT).softmax(-1) @ x,
        lambda x: (x @ x.mT).exp() / (x @ x.mT).exp().sum(-1, keepdim=True) @ x,
    ),
}


@pytest.mark.parametrize("product", ["symmetric", "gate"])
@pytest.mark.parametrize("name", BY_HAND)
def test_a_layer_written_by_hand_equals_the_built_in_one(name, product):
    before, after, x = nn.Linear(5, 6), nn.Linear(6, 2), torch.randn(2, 3, 5)
    built_in, by_hand = (
        decompose(lambda x, f=f: after(f(before(x)).mean(1)), x, 1, product=product) for f in BY_HAND[name]
    )
    torch.testing.assert_close((by_hand.weight, by_hand.bias), (built_in.weight, built_in.bias))


@pytest.mark.parametrize(("product", "shares"), [("symmetric", [0.5, 0.5]), ("gate", [0.0, 1.0])])
def test_a_product_of_two_signals(product, shares):
    result = decompose(lambda x: F.silu(x[:, :1]) * x[:, 1:], torch.tensor([[1.0, 3.0]]), 0, product=product)
    torch.testing.assert_close(result.weight[0], result.output * torch.tensor(shares))


@pytest.mark.parametrize("layout", ["feature_map", "channels_last", "tokens", "sequence_first", "shifted_windows"])
def test_a_planted_bias_lands_on_its_own_pixels(layout):
    # Rows, channels and both sides are all 4, so that no axis can be guessed from its size.
    patches, plant = nn.Conv2d(3, 4, 2, 2, bias=False), torch.zeros(4, 4, 4, 4)
    plant[2, :, 1, 3] = 0.5

    def tokens(t):
        return torch.cat([t.new_zeros(4, 1, 4) if t is plant else torch.zeros(4, 1, 4), t.flatten(2).mT], 1)

    def windows(t):
        return t.permute(0, 2, 3, 1).roll((1, 1), (1, 2)).reshape(4, 2, 2, 2, 2, 4).transpose(2, 3).reshape(16, 4, 4)

    arrange = {
        "feature_map": lambda t: t,
        "channels_last": lambda t: t.permute(0, 2, 3, 1),
        "tokens": tokens,
        "sequence_first": lambda t: tokens(t).transpose(0, 1),
        "shifted_windows": windows,
    }[layout]

    def network(x):
        h = arrange(patches(x)) + arrange(plant)
        return (h.transpose(0, 1) if layout == "sequence_first" else h).reshape(4, -1).sum(1, keepdim=True)

    expected = torch.zeros(4, 8, 8)
    expected[2, 2:4, 6:8] = 2 / 4
    torch.testing.assert_close(placed(network, torch.randn(4, 3, 8, 8), [2, 3]).bias_map, expected)


def test_class_token_and_head_belong_to_no_token():
    def network(x):
        return (torch.cat([torch.ones(2, 1, 3), x + torch.tensor([0.0, 5, 0, 0])[:, None]], 1)).sum((1, 2))[:, None] + 7

    result = placed(network, torch.randn(2, 4, 3), [1])
    torch.testing.assert_close(result.bias_map[..., 0], torch.tensor([[0.0, 15, 0, 0]] * 2))
    torch.testing.assert_close(result.bias_unplaced, torch.tensor([10.0, 10.0]))


def test_reshaped_cells_equal_a_reshape_of_the_whole_tensor():
    generator = torch.Generator().manual_seed(0)
    for _ in range(200):
        old, new = ([[1, 2, 3, 2, 2][i] for i in torch.randperm(5, generator=generator)] for _ in range(2))
        new = [new[0] * new[1], *new[2:]]
        small = torch.randint(
            99, [n if torch.rand(1, generator=generator) < 0.5 else 1 for n in old], generator=generator
        )
        assert torch.equal(cells.reshaped(small, old, new).expand(new), small.expand(old).reshape(new))


def test_writes_in_place_through_views_keep_their_constants():
    layer = nn.Linear(4, 4)

    def network(x):
        h, buffer = layer(x), torch.ones(2, 3, 6)
        h[:, 0] += 2
        h *= 3
        buffer[..., 1:5].copy_(h)
        buffer[:, 1, 0] = h[:, 2, 2]
        return buffer.sum(1) - 1

    x = torch.randn(2, 3, 4)
    for target in range(6):
        torch.testing.assert_close(decompose(network, x, target).bias, network(torch.zeros_like(x))[:, target])


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x.cumprod(1), "cumprod"),
        (lambda x: x * x.cumprod(1), "cumprod"),
        (lambda x: x.softmax(1), "softmax"),
        (lambda x: (x + x.detach()) * x, "detach"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "numpy"),
        (lambda x: x + x.sum().item(), "item"),
        (lambda x: torch.fft.fft(x).real, "fft"),
    ],
)
def test_an_operation_without_a_rule_is_named(function, name):
    with pytest.raises(AttriflowError, match=f"no rule.*{name}"):
        decompose(function, torch.randn(2, 3), 0)


def test_the_residual_catches_what_the_engine_cannot_see():
    class WrongSlope(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: gradient)

    with pytest.raises(AttriflowError, match="miss the output"):
        decompose(WrongSlope.apply, torch.ones(1, 2), 0)
    with pytest.raises(AttriflowError, match="mixes its rows"):
        decompose(lambda x: x + x.flip(0), torch.randn(2, 2), 0)


@pytest.mark.parametrize("model", [cnn, lambda: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(192, 2))])
def test_training_mode_is_refused_and_the_model_is_left_alone(model):
    model, x = model().train(), torch.randn(2, 3, 8, 8)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(AttriflowError, match=r"training mode.*eval"):
        decompose(model, x, 0)
    decompose(model.eval(), x, 0)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(p.grad is None and p.requires_grad for p in model.parameters())
    assert not torch.overrides._get_current_function_mode_stack()


def test_a_miss_in_float32_is_redone_in_float64():
    x = torch.tensor([[0.3, 0.2]], dtype=torch.float32)
    result = decompose(lambda x: (x + 1e6) - 1e6, x, 0)
    assert result.weight.dtype == torch.float64
    assert result.output.item() == pytest.approx(0.3, abs=1e-7)


def test_works_where_gradients_are_switched_off():
    model, x = cnn(), torch.randn(1, 3, 8, 8)
    with torch.inference_mode():
        found = decompose(torch.no_grad()(model), x.clone(), 0)
    torch.testing.assert_close(found.weight, decompose(model, x, 0).weight)
