"""Our linear layer equals torch's and PEFT's, with either kernel, and leaves the model and the process as they were."""

import copy
import threading
from contextlib import nullcontext

import numpy as np
import peft
import pytest
import tiny
import torch
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_hook
from transformers.activations import NewGELUActivation

import attriflow
from attriflow.models.config import Finetune
from attriflow.models.running import products
from attriflow.models.running.fast_layers import fast_layers
from attriflow.models.running.linear import linear
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.runtime import ComputeIn
from attriflow.models.training.lora import add_lora


@pytest.fixture(params=["onednn", "torch"])
def kernel(request, monkeypatch):
    """Send even tiny products to this kernel, whatever the processor is, and widen weights in several tiles."""
    monkeypatch.setattr(products, "prefers_onednn", lambda: request.param == "onednn")
    monkeypatch.setattr(products, "_FEWEST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(products, "_WEIGHTS_PER_TILE", 100)
    return request.param


def operations_of(run):
    with torch.profiler.profile(record_shapes=True) as profile:
        run()
    return profile.events()


@pytest.mark.parametrize("shape", [(70,), (5, 70), (2, 3, 70), (0, 70)])
@pytest.mark.parametrize("weight_dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_values_and_gradients_equal_the_formula_in_float64(kernel, shape, weight_dtype, is_transposed):
    torch.manual_seed(0)
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))  # Not contiguous.
    weight = torch.randn((70, 150) if is_transposed else (150, 70)).to(weight_dtype)
    given = [x, weight, torch.randn(300)[::2].to(weight_dtype), torch.randn(4, 70), torch.randn(150, 4)]
    x, weight, bias, down, up = ours = [tensor.requires_grad_() for tensor in given]
    result = linear(x, weight, bias, is_transposed=is_transposed, down=down, up=up, scale=0.3)
    x, weight, bias, down, up = exact = [tensor.detach().double().requires_grad_() for tensor in given]
    expected = x @ ((weight.T if is_transposed else weight) + 0.3 * up @ down).T + bias
    torch.testing.assert_close(result, expected.float(), rtol=1e-5, atol=1e-4)
    incoming = torch.randn_like(result)
    pairs = zip(
        torch.autograd.grad(result.relu_(), ours, incoming),
        torch.autograd.grad(expected.relu(), exact, incoming.double()),
        strict=True,
    )
    for gradient, exact_gradient in pairs:
        tolerance = max(1e-5, torch.finfo(gradient.dtype).eps)
        torch.testing.assert_close(gradient.double(), exact_gradient, rtol=tolerance, atol=2e-4)


def test_rows_with_gaps_take_one_product_and_no_copy_of_the_weight(kernel):
    x, weight = torch.randn(4, 9, 70).bfloat16()[:, 3:], torch.randn(70, 8).bfloat16().T
    assert "aten::bmm" not in [event.name for event in operations_of(lambda: products.product(x, weight))]


def test_the_chosen_kernel_runs_forwards_and_backwards(kernel):
    x, weight = torch.randn(5, 70, requires_grad=True), torch.randn(8, 70)
    names = [event.name for event in operations_of(lambda: linear(x, weight).sum().backward())]
    assert names.count("mkldnn::_linear_pointwise") == (2 if kernel == "onednn" else 0)


@pytest.mark.parametrize(
    ("name", "instructions", "expected"),
    [("AMD EPYC 9654", "AVX512", True), ("AMD EPYC 7763", "AVX2", False), ("Intel Xeon 8480", "AVX512", False)],
)
def test_the_processor_decides_the_kernel(monkeypatch, name, instructions, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: instructions)
    assert products.prefers_onednn.__wrapped__() == (expected and torch.backends.mkl.is_available())


def test_second_derivatives_equal_finite_differences():
    tensors = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 5), (4, 5), (2, 5), (4, 2))
    ]
    assert torch.autograd.gradgradcheck(lambda x, w, down, up: linear(x, w, down=down, up=up, scale=2.0), tensors)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_plugins_can_use_torchs_other_ways_to_differentiate(kernel):
    x, weight, down, up = torch.randn(6), torch.randn(4, 6), torch.randn(2, 6), torch.randn(4, 2)
    jacobian = weight + up @ down

    def layer(x):
        return linear(x, weight, down=down, up=up)

    torch.testing.assert_close(torch.func.jacrev(layer)(x), jacobian)
    torch.testing.assert_close(torch.autograd.functional.jacobian(layer, x, vectorize=True), jacobian)
    with forward_ad.dual_level():
        torch.testing.assert_close(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent, jacobian @ x)


def test_a_plugins_own_function_mode_sees_torchs_linear(kernel):
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            return 2 * result if func is functional.linear else result

    x, weight = torch.randn(3, 6), torch.randn(4, 6)
    with Doubling():
        result = linear(x, weight)
    torch.testing.assert_close(result, 2 * x @ weight.T)


def adapted(load, family, dtype):
    clf = load(family, dtype=dtype)
    add_lora(clf, Finetune(), seed=0)
    tiny.like_trained(clf.model)
    clf.model.eval()
    clf.share_prefix = False
    return clf


def logits_and_gradients(clf, context):
    with context, without_autocast(clf.model, clf.dtype):
        logits = clf.forward([clf.prompter.encode(text) for text in tiny.TEXTS])
        trained = [parameter for parameter in clf.model.parameters() if parameter.requires_grad]
        return [logits, *torch.autograd.grad(logits.square().sum(), trained)]


def refuse_pefts_forward(monkeypatch):
    monkeypatch.setattr(peft.tuners.lora.Linear, "forward", lambda *_: pytest.fail("PEFT's own layer ran"))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "bert"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-5), ("float32", 1e-3), ("bfloat16", 0.1)])
def test_an_adapters_logits_and_gradients_equal_those_of_peft(load, monkeypatch, kernel, family, dtype, tolerance):
    clf = adapted(load, family, dtype)
    logits, *gradients = logits_and_gradients(clf, nullcontext())
    refuse_pefts_forward(monkeypatch)
    our_logits, *our_gradients = logits_and_gradients(clf, fast_layers(clf.model))
    plain, ours = (torch.cat([part.flatten() for part in parts]) for parts in (gradients, our_gradients))
    assert (our_logits - logits).norm() < tolerance * logits.norm() and (ours - plain).norm() < tolerance * plain.norm()


@pytest.mark.parametrize("method", ["omenn", "attnlrp", "gim", "gradient_x_input", "occlusion"])
def test_the_faster_gelu_is_explained_as_transformers_own(load, monkeypatch, method):
    clf = load("gpt2", dtype="float64")
    in_steps = copy.deepcopy(clf)
    for block in in_steps.model.transformer.h:
        block.mlp.act.__class__ = type("Subclass", (NewGELUActivation,), {})
    (expected,) = attriflow.explain(in_steps, tiny.TEXTS[:1], method=method)
    monkeypatch.setattr(NewGELUActivation, "forward", lambda *_: pytest.fail("transformers' own GELU ran"))
    (ours,) = attriflow.explain(clf, tiny.TEXTS[:1], method=method)
    np.testing.assert_allclose([ours.output, *ours.scores], [expected.output, *expected.scores], atol=1e-9)


def hook_on_the_update(model):
    layer = next(module for name, module in model.named_modules() if name.endswith("v_proj.lora_B.default"))
    layer.register_forward_hook(lambda module, inputs, output: output * 50)


def add_a_second_adapter(model):
    model.add_adapter("second", peft.LoraConfig(init_lora_weights=False))
    model.base_model.set_adapter(["default", "second"])


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"use_dora": True}, None),
        ({"use_rslora": True, "lora_dropout": 0.5}, None),
        ({"lora_bias": True}, None),
        ({}, hook_on_the_update),
        ({}, add_a_second_adapter),
        ({}, lambda model: model.merge_adapter()),
        ({}, lambda model: model.base_model.disable_adapter_layers()),
    ],
)
@pytest.mark.filterwarnings("ignore:.*lora_bias")
def test_every_state_of_an_adapter_keeps_pefts_logits(load, options, change):
    clf = load("llama")
    model = peft.get_peft_model(clf.model, peft.LoraConfig(init_lora_weights=False, **options))
    ids = torch.tensor([clf.encode(tiny.TEXTS[0]).ids])
    if change:
        change(model)
    expected = model.eval()(ids).logits
    with fast_layers(model):
        torch.testing.assert_close(model(ids).logits, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore:No layer with a successor")
@pytest.mark.parametrize("method", ["omenn", "attnlrp", "gim", "dmdintel", "gradient_x_input"])
def test_an_adapter_is_explained_as_the_merged_model_is(load, method):
    clf = adapted(load, "llama", "float64")
    merged = copy.deepcopy(clf)
    merged.model = merged.model.merge_and_unload()
    ours, expected = (attriflow.explain(model, tiny.TEXTS[:1], method=method)[0].scores for model in (clf, merged))
    np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


def test_the_gamma_rule_sees_an_adapter_as_part_of_its_weight(models):
    clf = attriflow.load_image_classifier(tiny.image_folder(models, "vit"), dtype="float64")
    clf.model = peft.get_peft_model(clf.model, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False))
    merged = copy.deepcopy(clf)
    merged.model = merged.model.merge_and_unload()
    ours, expected = (
        attriflow.explain(model, [tiny.picture(0)], method="attnlrp")[0].scores for model in (clf, merged)
    )
    np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


def test_the_model_and_the_rest_of_the_process_compute_as_before(load, kernel):
    clf = adapted(load, "llama", "float32")
    weights = {name: tensor.clone() for name, tensor in clf.model.state_dict().items()}
    other, x = torch.nn.Linear(700, 300), torch.randn(50, 700)
    before, meanwhile = other(x), []
    with clf.ready():
        thread = threading.Thread(target=lambda: meanwhile.append(other(x)))
        thread.start()
        thread.join()
    attriflow.explain(clf, tiny.TEXTS)
    assert torch.equal(meanwhile[0], before) and torch.equal(functional.linear(x, other.weight, other.bias), before)
    assert not any("forward" in vars(module) for module in clf.model.modules())
    torch.testing.assert_close(dict(clf.model.state_dict()), weights, rtol=0, atol=0)


def test_a_hook_on_all_modules_reaches_the_layer_below_an_adapter(load):
    clf = adapted(load, "llama", "float32")
    ablated = clf.model.get_base_model().model.layers[-1].mlp.up_proj.base_layer
    ids, before = torch.tensor([clf.encode(tiny.TEXTS[0]).ids]), clf.logits(tiny.TEXTS[:1])
    with register_module_forward_hook(lambda module, inputs, output: output * 0 if module is ablated else None):
        ours, expected = clf.logits(tiny.TEXTS[:1]), clf.model(ids).logits[:, -1, clf.label_ids].detach()
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    assert np.abs(ours - before).max() > 1e-2


def test_a_copy_that_outlives_the_call_computes_as_peft_does(load):
    clf = adapted(load, "llama", "bfloat16")
    ids = torch.tensor([clf.encode(tiny.TEXTS[0]).ids])
    with fast_layers(clf.model):
        twin = copy.deepcopy(clf.model)
    assert torch.equal(twin(ids).logits, clf.model(ids).logits)


def test_a_mode_that_an_interrupt_puts_back_on_torchs_stack_does_nothing():
    half = torch.ones(2, dtype=torch.bfloat16)
    with pytest.raises(KeyboardInterrupt), ComputeIn(torch.float32, half.dtype):
        taken_off = torch.overrides._pop_mode_temporarily()
        taken_off.__enter__()
        raise KeyboardInterrupt
    del taken_off
    try:
        assert (half + half).dtype == half.dtype
    finally:
        assert isinstance(torch.overrides._pop_mode(), ComputeIn)


@pytest.mark.parametrize(
    "compute",
    [
        lambda values, weight: values.to(weight.dtype) * weight,
        lambda values, weight: values.softmax(0, dtype=weight.dtype),
        lambda values, weight: values * (1.001 - weight),
        lambda values, weight: values * (1 / weight),
        lambda values, weight: values * 3**weight,
    ],
    ids=["cast", "dtype argument", "number minus weight", "number over weight", "number to the weight"],
)
def test_a_wider_pass_equals_a_pass_with_wide_weights(compute):
    values, weight = torch.tensor([1.001, 2.003]), torch.tensor([0.3, 7], dtype=torch.bfloat16)
    with ComputeIn(torch.float32, torch.bfloat16):
        result = compute(values, weight)
    assert torch.equal(result, compute(values, weight.float()))


def test_a_wider_pass_reads_a_packed_weights_bits_in_their_own_dtype():
    weight = torch.tensor([0.3, 7], dtype=torch.bfloat16)
    bits = weight.view(torch.int16)
    with ComputeIn(torch.float32, torch.bfloat16):
        unpacked = bits.view(torch.bfloat16)
    assert torch.equal(unpacked, weight.float())


def test_a_wider_pass_widens_each_weight_once_and_the_embedding_table_never(load):
    clf = adapted(load, "llama", "bfloat16")
    batch = [clf.encode(tiny.TEXTS[0])]
    with clf.ready(), ComputeIn(torch.float32, clf.dtype):
        events = operations_of(lambda: clf.forward(batch))
    casts = [event.input_shapes[0] for event in events if event.name == "aten::_to_copy"]
    shape = list(clf.model.get_base_model().model.layers[0].mlp.down_proj.base_layer.weight.shape)
    assert casts.count(shape) == clf.model.config.num_hidden_layers and list(clf.lookup.weight.shape) not in casts
