"""The method `captum` and `example.as_module`, against Captum called by hand on the bare models."""

import copy
import warnings
from functools import cache
from inspect import signature

import captum.attr as by_hand
import numpy as np
import pytest
import tiny
import torch
import yaml
from torch import nn

import attriflow
from attriflow.errors import AttriflowError, AttriflowWarning, UnsupportedError
from attriflow.methods.baselines.captum_options import ALGORITHMS
from attriflow.methods.examples import TextExample
from attriflow.seeding import derive_rng, seeded_globals
from attriflow.study.config.loading import load_config

pytestmark = pytest.mark.filterwarnings("ignore:Setting", "ignore:On this model", "ignore:Input Tensor")
TEXT = "the phonecamera was awful"
"""Its second word has several tokens."""
PICTURE = tiny.picture(0)


@pytest.fixture(scope="module")
def text_model(load):
    return cache(lambda family: load(family, layers=2, dtype="float64"))


@pytest.fixture(scope="module")
def image_model(models):
    return cache(lambda kind: attriflow.load_model(tiny.image_folder(models, kind), device="cpu", dtype="float64"))


def explained(clf, source, algorithm, settings=None, **options):
    options["algorithm"] = algorithm
    return attriflow.explain(clf, [source], method="captum", options=options, **settings or {})[0]


class Bare(nn.Module):
    """A transformers classifier's margin for class 1, from the ids or the embeddings of the whole prompt."""

    def __init__(self, clf):
        super().__init__()
        self.model, self.label_ids, self.example = clf.model, clf.label_ids, TextExample(clf, TEXT)
        self.ids = torch.tensor([self.example.encoded.ids])
        self.embeddings = self.model.get_input_embeddings()(self.ids).detach()
        self.baseline = self.embeddings.index_fill(1, torch.from_numpy(self.example.token_positions), 0)

    def forward(self, inputs):
        logits = self.model(**{"inputs_embeds" if inputs.is_floating_point() else "input_ids": inputs}).logits
        logits = logits[:, -1, self.label_ids] if self.label_ids else logits
        return logits[:, 1] - logits[:, 0]

    def by_word(self, attribution):
        tokens = attribution[0].sum(-1).detach().numpy()[self.example.token_positions]
        return np.bincount(self.example.word_of_token, tokens)


def assert_close(scores, expected):
    np.testing.assert_allclose(scores, expected, atol=1e-5 * np.abs(expected).max())


def test_each_option_on_offer_is_one_of_captums():
    for name, algorithm in ALGORITHMS.items():
        kind = getattr(by_hand, name)
        takes = {*signature(kind).parameters, *signature(kind.attribute).parameters}
        assert set(algorithm.options) - {"patch"} <= takes, name
        assert ("patch" in algorithm.options) == ("feature_mask" in takes), name


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_text_scores_are_captums(text_model, family):
    clf = text_model(family)
    bare = Bare(clf)

    def scores(algorithm, **options):
        return explained(clf, TEXT, algorithm, {"target": 1}, **options).scores

    assert_close(scores("DeepLift"), bare.by_word(by_hand.DeepLift(bare).attribute(bare.embeddings, bare.baseline)))
    path = by_hand.IntegratedGradients(bare).attribute(bare.embeddings, bare.baseline, n_steps=4)
    assert_close(scores("LayerIntegratedGradients", n_steps=4), bare.by_word(path))
    # Our own hook on the token lookup must not undo Captum's.
    lookup = "embed_tokens" if family == "llama" else "word_embeddings"
    assert_close(scores("LayerIntegratedGradients", n_steps=4, layer=lookup), bare.by_word(path))
    name = "model.layers.0" if family == "llama" else "bert.embeddings"
    deeper = by_hand.LayerIntegratedGradients(bare, clf.model.get_submodule(name))
    expected = bare.by_word(deeper.attribute(bare.embeddings, bare.baseline, n_steps=4))
    assert_close(scores("LayerIntegratedGradients", n_steps=4, layer=name), expected)

    positions, words = bare.example.token_positions, bare.example.word_of_token
    mask = torch.zeros_like(bare.ids)
    mask[0, positions] = torch.from_numpy(words).long() + 1
    ablated = by_hand.FeatureAblation(bare).attribute(bare.embeddings, bare.baseline, feature_mask=mask[..., None])
    first_tokens = positions[np.unique(words, return_index=True)[1]]
    assert len(first_tokens) < len(positions)
    assert_close(scores("FeatureAblation"), ablated[0, first_tokens, 0].numpy())


def test_a_response_gets_captums_scores(models):
    lm = attriflow.load_language_model(tiny.text_folder(models, "gpt2"), device="cpu", dtype="float64", layers=2)
    tokenizer = lm.prompter.tokenizer
    prompt, response = tokenizer.encode("the phone was"), tokenizer.encode(" really poor")
    embeddings = lm.model.get_input_embeddings()(torch.tensor([prompt + response[:-1]]))

    def output(embeddings):
        logits = lm.model(inputs_embeds=embeddings).logits[:, len(prompt) - 1 :]
        return (logits[:, range(len(response)), response] - logits.mean(-1)).sum(1)

    baseline = embeddings.index_fill(1, torch.arange(len(prompt)), 0)
    expected = by_hand.IntegratedGradients(output).attribute(embeddings, baseline, n_steps=4)[0, : len(prompt)].sum(-1)
    explanation = explained(lm, "the phone was", "LayerIntegratedGradients", {"response": " really poor"}, n_steps=4)
    assert_close(explanation.scores, expected.numpy())
    assert explanation.rest == pytest.approx(output(baseline).item())


def test_image_scores_are_captums(image_model):
    clf = image_model("resnet")
    model, pixels = clf.model, clf.pixels(PICTURE, "")[None]
    colour = pixels.mean((2, 3), keepdim=True).expand_as(pixels)

    def scores(algorithm, **options):
        return explained(clf, PICTURE, algorithm, {"target": 2, "seed": 3}, **options).scores

    expected = by_hand.DeepLift(model).attribute(pixels, colour, target=2)
    assert_close(scores("DeepLift", baseline="mean"), expected[0].sum(0).detach().numpy())
    quarters = torch.arange(4).view(2, 2).repeat_interleave(32, 0).repeat_interleave(32, 1)
    expected = by_hand.FeatureAblation(model).attribute(pixels, target=2, feature_mask=quarters[None, None])
    assert_close(scores("FeatureAblation", patch=32), expected[0, 0].numpy())
    window = {"sliding_window_shapes": (3, 48, 32), "strides": (3, 16, 32)}
    expected = by_hand.Occlusion(model).attribute(pixels, target=2, **window)
    assert_close(scores("Occlusion", **{key: list(value) for key, value in window.items()}), expected[0, 0].numpy())
    expected = by_hand.LayerIntegratedGradients(model, model.layer2).attribute(pixels, target=2, n_steps=3)
    expected = by_hand.LayerAttribution.interpolate(expected.sum(1, keepdim=True), (64, 64), "bilinear")
    assert_close(scores("LayerIntegratedGradients", layer="layer2", n_steps=3), expected[0, 0].detach().numpy())


def test_a_noise_tunnel_is_captums_with_draws_seeded_by_the_text(text_model):
    clf = text_model("bert")
    bare = Bare(clf)
    positions = torch.from_numpy(bare.example.token_positions)
    tunnel = by_hand.NoiseTunnel(by_hand.InputXGradient(lambda x: bare(bare.embeddings.index_copy(1, positions, x))))
    noise = {"nt_samples": 3, "stdevs": 0.1}
    with seeded_globals(int(derive_rng(7, "captum", TEXT).integers(2**32))):
        expected = tunnel.attribute(bare.embeddings[:, positions], nt_samples_batch_size=1, **noise)
    options = {"algorithm": "NoiseTunnel", "attribution_method": "InputXGradient", **noise}
    _, second = attriflow.explain(clf, ["great", TEXT], method="captum", options=options, target=1, seed=7)
    assert_close(second.scores, np.bincount(bare.example.word_of_token, expected[0].sum(-1).numpy()))
    spread = bare.embeddings[:, positions].std().item()
    by_default, halved = (explained(clf, TEXT, "NoiseTunnel", stdevs=stdevs) for stdevs in (None, spread / 2))
    assert_close(by_default.scores, halved.scores)
    variance = explained(clf, TEXT, **options, nt_type="vargrad")
    assert second.signed and not variance.signed


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_class_runs_whatever_the_batch_size(text_model, image_model, algorithm):
    cheap = {"n_steps": 3, "n_samples": 6, "nt_samples": 2, "patch": 32, "sliding_window_shapes": 48}
    options = {key: value for key, value in cheap.items() if key in ALGORITHMS[algorithm].options}
    has_layer = "layer" in ALGORITHMS[algorithm].options
    cases = [(text_model("llama"), "was awful", "layers.0"), (image_model("resnet"), PICTURE, "layer2")]
    if ALGORITHMS[algorithm].is_grad_cam:
        with pytest.raises(UnsupportedError, match="image models only"):
            explained(*cases.pop(0)[:2], algorithm, layer="layers.0")
    for clf, source, layer in cases:
        options |= {"layer": layer} if has_layer else {}
        alone, together = (explained(clf, source, algorithm, {"batch_size": size}, **options) for size in (1, 5))
        # Lime's Lasso drops all the patches of this faint model.
        assert alone.scores.any() or (algorithm == "Lime" and source is PICTURE)
        assert alone.signed or alone.scores.min() >= 0
        assert_close(together.scores, alone.scores)
        assert not any(module._forward_hooks or module._forward_pre_hooks for module in clf.model.modules())


@pytest.mark.parametrize("task", ["answer", "similarity", "seq2seq"])
def test_the_other_tasks_take_the_main_classes(models, task):
    prompt = "{question}\n{context}" if task == "seq2seq" else None
    model = attriflow.load_model(tiny.task_folder(models, task), prompt=prompt, device="cpu", dtype="float64")
    source = {"question": "the battery", "context": TEXT}
    settings = {"response": "poor"} if task == "seq2seq" else {}
    (expected,) = attriflow.explain(model, [source], method="integrated_gradients", options={"steps": 3}, **settings)
    assert_close(explained(model, source, "LayerIntegratedGradients", settings, n_steps=3).scores, expected.scores)
    for algorithm in ("DeepLift", "FeatureAblation", "NoiseTunnel"):
        explanation = explained(model, source, algorithm, settings)
        assert np.ptp(explanation.scores) > 0 and explanation.signed == (algorithm != "NoiseTunnel")
    if task != "answer":
        layer = "encoder.layer.0.output" if task == "similarity" else "decoder.final_layer_norm"
        with pytest.raises(UnsupportedError, match="one vector for each token"):
            explained(model, source, "LayerActivation", settings, layer=layer)


def test_a_class_that_falls_short_of_its_name_says_so_once(text_model, image_model):
    for clf, source, algorithm, message in [
        (text_model("llama"), TEXT, "DeepLift", "only the gradient times the difference"),
        (text_model("bert"), TEXT, "DeepLift", "only partly DeepLIFT.*only at nn.Tanh"),
        (image_model("vit"), PICTURE, "GuidedBackprop", "only the plain gradient"),
        (text_model("bert"), "the phone " * 13, "KernelShap", "draws 25 samples"),
    ]:
        with pytest.warns(AttriflowWarning, match=message) as caught:
            explanations = attriflow.explain(clf, [source] * 2, method="captum", options={"algorithm": algorithm})
        assert [str(warning.message) for warning in caught] == [explanations[1].details["caveat"]]


def test_deeplift_is_exact_on_a_reused_relu_that_works_in_place():
    torch.manual_seed(0)
    relu, layers = nn.ReLU(inplace=True), [nn.Conv2d(3, 4, 5, 5), nn.Conv2d(4, 4, 8), nn.Flatten(), nn.Linear(4, 2)]
    reusing = nn.Sequential(layers[0], relu, layers[1], relu, *layers[2:]).double()
    plain = copy.deepcopy(nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), *layers[2:]))
    pixels = torch.randn(3, 40, 40).double()
    clf = attriflow.load_image_classifier(reusing, preprocess=lambda picture: pixels, labels=["a", "b"])
    with warnings.catch_warnings(action="error", category=AttriflowWarning):
        explanation = explained(clf, PICTURE, "DeepLift", {"target": 1})
    expected = by_hand.DeepLift(plain).attribute(pixels[None], target=1)
    assert_close(explanation.scores, expected[0].sum(0).detach().numpy())
    assert explanation.diagnostics["deeplift_residual"] < 1e-9 and reusing[1] is reusing[3] is relu


def test_the_module_shows_hooks_one_pass_over_all_tokens(text_model):
    clf = text_model("llama")
    bare, seen = Bare(clf), []
    mlp = clf.model.model.layers[-1].mlp
    with clf.ready():
        example = TextExample(clf, TEXT, target=1)
        assert clf.shared_prefix_length([example.encoded])
        module, embeddings = example.as_module(), example.embeddings.requires_grad_()
        with mlp.down_proj.register_full_backward_hook(lambda _, into, out: seen.append(out[0].shape)):
            module(embeddings).backward()
        with mlp.register_forward_hook(lambda _, inputs, output: seen.append(output.shape)):
            output = module(embeddings)
    assert seen == [bare.embeddings.shape] * 2 and module.model is clf.model
    assert output.item() == pytest.approx(bare(bare.ids).item())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "DeepLIFT"}, "Did you mean 'DeepLift'"),
        ({"algorithm": "DeepLiftShap"}, "needs several baselines"),
        ({"algorithm": "NoiseTunnel", "attribution_method": "Salience"}, "Did you mean 'Saliency'"),
        ({"algorithm": "NoiseTunnel", "n_samples": 3}, "no option 'n_samples'. Did you mean 'nt_samples'"),
        ({"n_step": 3}, "Did you mean 'n_steps'"),
        ({"algorithm": "LayerGradCam"}, "needs the option 'layer'"),
    ],
)
def test_a_wrong_name_or_option_is_refused_with_the_config(tmp_path, options, message):
    with pytest.raises(AttriflowError, match=message):
        study_of(tmp_path, [{"method": "captum", "options": options}])


def study_of(folder, methods):
    data = {"path": "data.csv", "labels": tiny.LABELS}
    config = {"datasets": {"d": data}, "models": {"m": {"id": "a/b"}}, "methods": methods}
    (folder / "study.yaml").write_text(yaml.safe_dump(config))
    return load_config(folder / "study.yaml")


def test_entries_are_named_after_their_classes(tmp_path):
    def titles(*entries):
        study = study_of(tmp_path, [{"method": "captum", "options": options} for options in entries])
        return {choice.label: study.shown(choice.label) for choice in study.methods if choice.method == "captum"}

    assert titles({"algorithm": "DeepLift"}) == {"captum": "DeepLift (Captum)"}
    assert titles({"algorithm": ["DeepLift", "Lime"]})["captum.algorithm-Lime"] == "Captum (algorithm: Lime)"
    assert titles(
        {"algorithm": "Occlusion", "sliding_window_shapes": [3, 8, 8]},
        {"algorithm": "NoiseTunnel", "attribution_method": "DeepLift"},
        {"algorithm": "Lime", "n_samples": [40]},
    ) == {
        "captum.Occlusion": "Occlusion (Captum)",
        "captum.NoiseTunnel.DeepLift": "NoiseTunnel of DeepLift (Captum)",
        "captum.Lime.n_samples-40": "Lime (Captum) (n_samples: 40)",
    }
