"""Each rule set against explicit matrices written from its formula, and against planted answers."""

import copy

import numpy as np
import pytest
import timm
import tiny
import torch
from torch import nn
from torch.nn import functional

import attriflow
from attriflow.errors import UnsupportedError
from attriflow.methods.onepass import widening

TOKENS, WIDTH = 4, 3


class Block(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.q, self.k, self.v, self.fused = *(nn.Linear(WIDTH, WIDTH) for _ in range(3)), fused

    def weights(self, x):
        return (self.q(x) @ self.k(x).mT / WIDTH**0.5).softmax(-1)

    def forward(self, x):
        if self.fused:
            return x + functional.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x))
        return x + self.weights(x) @ self.v(x)


class Network(nn.Module):
    """Each of four pixels is a token."""

    def __init__(self, fused=True, last=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.blocks, self.head, self.last = (
            nn.ModuleList(Block(fused) for _ in range(2)),
            nn.Linear(TOKENS * WIDTH, 2),
            last,
        )

    def states(self, pixels):
        states = [pixels.flatten(2).mT]
        for block in self.blocks:
            states.append(block(states[-1]))
        return states

    def forward(self, pixels):
        return self.head(self.last(self.states(pixels)[-1]).flatten(1))


PIXELS = torch.randn(WIDTH, 2, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def explained(model, method, pixels=PIXELS, **options):
    clf = attriflow.load_image_classifier(model.double(), preprocess=lambda picture: pixels)
    return attriflow.explain(clf, [tiny.picture(0)], method=method, options=options, target=1)[0]


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("method", "gamma"), [("attnlrp", 0), ("reslrp", 1)])
def test_attnlrp_and_reslrp_equal_their_matrices(method, gamma, fused):
    model = Network(fused).double().requires_grad_(False)
    states = [state[0] for state in model.states(PIXELS[None])]
    g = model.head.weight[1].reshape(TOKENS, WIDTH)
    for block, x, y in reversed(list(zip(model.blocks, states, states[1:], strict=False))):
        w_skip, w_branch = 1 + gamma * (x * y > 0), 1 + gamma * ((y - x) * y > 0)
        g_skip, g_branch = (g * y * w / (w_skip * x + w_branch * (y - x)) for w in (w_skip, w_branch))
        a = block.weights(x)
        g_a, g_v = g_branch @ block.v(x).T / 2, a.T @ g_branch / 2
        g_s = (
            torch.stack([(torch.diag(row) - torch.outer(row, row)) @ own for row, own in zip(a, g_a, strict=True)])
            / WIDTH**0.5
        )
        g = (
            g_skip
            + g_v @ block.v.weight
            + g_s @ block.k(x) / 2 @ block.q.weight
            + g_s.T @ block.q(x) / 2 @ block.k.weight
        )
    found = explained(model, method, **({"image_recipe": "text"} if method == "attnlrp" else {}))
    np.testing.assert_allclose(found.scores.ravel(), (g * states[0]).sum(1), atol=1e-12)
    assert found.rest is None and found.residual is None


def test_omenn_layers_equals_the_mean_of_its_cuts():
    model = Network(fused=False).double().requires_grad_(False)
    states = [state[0] for state in model.states(PIXELS[None])]
    g, later, at_cuts = model.head.weight[1].reshape(TOKENS, WIDTH), 0, []
    for block, x in reversed(list(zip(model.blocks, states, strict=False))):
        g_v = block.weights(x).T @ g
        g, later = g + g_v @ block.v.weight, later + g_v @ block.v.bias
        at_cuts.append((g * x).sum(1) + later)
    found = explained(model, "omenn_layers")
    # The pixels are a cut too, and equal the first block's input.
    np.testing.assert_allclose(found.scores.ravel(), (sum(at_cuts) + at_cuts[-1]) / 3, atol=1e-12)
    assert found.rest == pytest.approx(model.head.bias[1].item()) and found.details["cuts"] == 3


def test_a_block_that_the_signal_can_bypass_is_no_cut():
    class Bypassed(Network):
        def forward(self, pixels):
            first, _, last = self.states(pixels)
            return self.head((first + last).flatten(1))

    with pytest.warns(UserWarning, match="gives OMENN's parts"):
        found = explained(Bypassed(), "omenn_layers")
    assert found.details["cuts"] == 1 and abs(found.residual) < 1e-12


def test_a_wrapped_stack_and_blocks_of_one_convolution_are_cut():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    stack = nn.Sequential(*(Residual(nn.Conv2d(3, 3, 1), nn.GELU()) for _ in range(3)))
    found = explained(nn.Sequential(nn.Conv2d(3, 3, 1), stack, nn.Flatten(), nn.Linear(12, 2)), "omenn_layers")
    assert found.details["cuts"] == 4 and abs(found.residual) < 1e-12


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("method", ["omenn", "omenn_layers", "attnlrp", "reslrp"])
def test_an_operation_without_a_rule_is_refused_under_every_rule_set(method):
    with pytest.raises(UnsupportedError, match="no rule for the operation 'cumprod'"):
        explained(Network(last=lambda x: x.cumprod(1)), method)
    with pytest.raises(attriflow.AttriflowError, match=r"'Cube'|custom autograd function"):
        explained(Network(last=Cube.apply), method)
    with pytest.raises(attriflow.AttriflowError, match="TorchScript"):
        explained(Network(last=torch.jit.trace(lambda x: x**3, PIXELS)), method)


def without_biases(model):
    for name, parameter in model.named_parameters():
        parameter.data *= not (name.endswith("bias") or "pos_embed" in name)
    for module in model.modules():
        if isinstance(module, nn.LayerNorm):
            module.eps = 1  # Otherwise it would blow an empty patch's faint echo up to full size.
    return model.eval()


@pytest.mark.parametrize("method", ["omenn_layers", "attnlrp", "reslrp"])
@pytest.mark.parametrize("family", ["vit", "swin", "cnn"])
def test_a_planted_patch_gets_the_credit(family, method):
    torch.manual_seed(0)
    swin = {"embed_dim": 8, "depths": (2, 2), "num_heads": (1, 2), "window_size": 4, "img_size": 64}
    model = {
        "vit": lambda: timm.create_model("test_vit", img_size=64, patch_size=8),
        "swin": lambda: timm.models.SwinTransformer(**swin),
        "cnn": lambda: timm.models.VGG([8, 8, "M", 8], mlp_ratio=0.002, num_classes=2),
    }[family]()
    pixels = torch.zeros(3, 64, 64, dtype=torch.float64)
    pixels[:, 40:48, 8:16] = torch.randn(3, 8, 8)
    cells = np.abs(explained(without_biases(model), method, pixels).scores.reshape(8, 8, 8, 8).sum((1, 3)))
    assert np.unravel_index(cells.argmax(), cells.shape) == (5, 1)


@pytest.mark.parametrize("method", ["omenn_layers", "attnlrp"])
def test_a_planted_word_gets_the_credit_in_a_decoder(load, method):
    clf = load("mistral", dtype="float64")
    table, (great,) = (
        clf.model.get_input_embeddings().weight,
        clf.prompter.tokenizer.encode(" great", add_special_tokens=False),
    )
    table[torch.arange(len(table)) != great] = 0
    for layer in clf.model.model.layers[1:]:
        layer.self_attn.o_proj.weight.zero_()  # Otherwise later words would carry what they have read.
    (found,) = attriflow.explain(clf, ["the phone great camera today"], method=method)
    assert np.abs(found.scores).argmax() == 2 and np.abs(found.scores[:2]).max() < 1e-12


def test_half_precision_weights_are_explained_exactly_and_no_wide_copy_is_kept(load, monkeypatch):
    clf, kept = load(dtype="bfloat16"), []
    wide = attriflow.load_text_classifier(
        copy.deepcopy(clf.model).float(), tokenizer=clf.prompter.tokenizer, prompt=tiny.PROMPT, labels=tiny.LABELS
    )
    pack = widening._pack
    monkeypatch.setattr(widening, "_pack", lambda tensor: kept.append(pack(tensor)) or kept[-1])
    (found,), (expected,) = (attriflow.explain(one, tiny.TEXTS[:1]) for one in (clf, wide))
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-2)
    up = clf.model.model.layers[0].mlp.up_proj.weight
    weights = [saved for saved in kept if isinstance(saved, torch.Tensor) and saved.shape in (up.shape, up.T.shape)]
    assert {weight.dtype for weight in weights} == {torch.bfloat16} and abs(found.residual) < 1e-5
    norm = clf.model.model.layers[0].input_layernorm.weight
    assert any(getattr(saved, "narrow", None) is norm for saved in kept)
