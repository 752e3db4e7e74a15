"""`chefer_lrp` against the paper's rules, written out contribution by contribution on a tiny ViT."""

import numpy as np
import peft
import pytest
import timm
import tiny
import torch
import torchvision
from torchvision.transforms.functional import to_tensor

import attriflow
from attriflow.errors import UnsupportedError

PICTURE = tiny.picture(0, (16, 16))
SIZES = {"img_size": 16, "patch_size": 4, "embed_dim": 8, "depth": 3, "num_heads": 2, "num_classes": 3}


def vit(**changes):
    torch.manual_seed(0)
    model = timm.models.VisionTransformer(**SIZES | changes).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    return model


def explained(model, **options):
    clf = attriflow.load_image_classifier(
        model, preprocess=lambda picture: to_tensor(picture.resize((16, 16))), labels=list("abc")
    )
    return attriflow.explain(clf, [PICTURE], method="chefer_lrp", options=options, target=1)[0].scores[::4, ::4]


def through_linear(relevance, inputs, layer):
    """Equation 6: only positive contributions (token, output, input) get a share."""
    contributions = (inputs[:, None, :] * layer.weight).clamp(min=0)
    return (contributions / (contributions.sum(2, keepdim=True) + 1e-9) * relevance[..., None]).sum(1)


def through_product(relevance, left, right):
    """Each contribution (head, row, inner, column) gives half of its share to each of its two factors."""
    contributions = left[..., None] * right[:, None]
    shares = contributions / (contributions.sum(2, keepdim=True) + 1e-9) * relevance[:, :, None] / 2
    return shares.sum(3), shares.sum(1)


def through_sum(relevance, *terms):
    """Equation 9: the terms' shares are normalised."""
    shares = [relevance * term / (sum(terms) + 1e-9) for term in terms]
    total = sum(share.sum().abs() for share in shares)
    return [share * share.sum().sign() * relevance.sum() / total for share in shares]


def by_hand(model, start_layer):
    x = model._pos_embed(model.patch_embed(to_tensor(PICTURE).double()[None]))[0]
    passes = []
    for block in model.blocks:
        q, k, v = block.attn.qkv(block.norm1(x)).reshape(17, 3, 2, 4).permute(1, 2, 0, 3)
        attention = (q @ k.mT / 2).softmax(-1)
        heads = (attention @ v).permute(1, 0, 2).reshape(17, 8)
        middle = x + block.attn.proj(heads)
        passes.append((block, x, q, k, v, attention, heads, middle))
        x = middle + block.mlp(block.norm2(middle))
    logit = model.head(model.norm(x))[0, 1]
    relevance = torch.zeros(17, 3).double()
    relevance[0, 1] = 1
    relevance, rollout = through_linear(relevance, model.norm(x), model.head), torch.eye(17).double()
    for block, x, q, k, v, attention, heads, middle in passes[start_layer:][::-1]:
        normalised, mlp = block.norm2(middle), block.mlp
        skipped, branch = through_sum(relevance, middle, mlp(normalised))
        branch = through_linear(through_linear(branch, mlp.act(mlp.fc1(normalised)), mlp.fc2), normalised, mlp.fc1)
        skipped, branch = through_sum(skipped + branch, x, block.attn.proj(heads))
        of_heads = through_linear(branch, heads, block.attn.proj).reshape(17, 2, 4).permute(1, 0, 2)
        of_attention, of_v = through_product(of_heads, attention, v)
        of_q, of_k = through_product(of_attention, q, k.mT)
        joined = torch.stack([of_q, of_k.mT, of_v]).permute(2, 0, 1, 3).reshape(17, 24)
        relevance = skipped + through_linear(joined, block.norm1(x), block.attn.qkv)
        (gradient,) = torch.autograd.grad(logit, attention, retain_graph=True)
        rollout = rollout @ (torch.eye(17) + (gradient * of_attention).clamp(min=0).mean(0))  # Equations 13 and 14.
    return rollout[0, 1:].reshape(4, 4).detach().numpy()


@pytest.mark.parametrize("start_layer", [0, 1])
def test_a_float32_model_gets_the_map_of_the_papers_rules_in_float64(start_layer):
    expected = by_hand(vit().double(), start_layer)
    np.testing.assert_allclose(explained(vit(), start_layer=start_layer), expected, atol=1e-5 * expected.max())


def test_torchvisions_vit_with_the_same_weights_gets_the_same_map():
    source, model = vit(), torchvision.models.VisionTransformer(16, 4, 3, 2, 8, 32, num_classes=3)
    weights = [source.cls_token, *source.patch_embed.parameters(), source.pos_embed]
    weights += [weight for part in (source.blocks, source.norm, source.head) for weight in part.parameters()]
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    np.testing.assert_allclose(explained(model), explained(source), rtol=1e-4)


def test_an_adapter_counts_as_merged():
    adapted = peft.get_peft_model(vit(), peft.LoraConfig(r=2, target_modules=["qkv", "fc1"], init_lora_weights=False))
    unmerged = explained(adapted)
    assert not np.allclose(unmerged, explained(vit()), rtol=0.1)
    np.testing.assert_allclose(unmerged, explained(adapted.merge_and_unload()), atol=1e-3 * unmerged.max())


@pytest.mark.parametrize(
    "changes",
    [
        {"init_values": 0.1},
        {"global_pool": "avg"},
        {"qk_norm": True},
        {"mlp_layer": timm.layers.SwiGLUPacked},
        {"block_fn": timm.models.vision_transformer.ResPostBlock},
    ],
)
def test_a_vit_that_the_rules_do_not_cover_is_refused(changes):
    with pytest.raises(UnsupportedError, match="needs a plain vision transformer"):
        explained(vit(**changes))
