import pickle
import time

import numpy as np
import pytest
import tiny
import torch
from pydmd import DMD, HankelDMD

import attriflow
from attriflow.methods.dmdintel import companion, method
from attriflow.methods.dmdintel import states as reading
from attriflow.methods.dmdintel.layer_rule import choose_layer
from attriflow.methods.dmdintel.method import VARIANTS
from attriflow.methods.dmdintel.modes import fit_modes, project_steps, reconstruction_errors
from attriflow.methods.dmdintel.states import down_projections, layer_cosines
from attriflow.methods.timing import timed


def planted(eigenvalues, amplitudes, length=14, width=20):
    """Real states from complex modes, each with its conjugate."""
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((width, len(eigenvalues))) + 1j * rng.standard_normal((width, len(eigenvalues)))
    modes = np.where(np.isreal(eigenvalues), modes.real, modes)
    modes /= np.linalg.norm(modes, axis=0)
    return modes, ((modes * amplitudes) @ np.array(eigenvalues)[:, None] ** np.arange(length)).real.T


def alignment(a, b):
    return abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("delay", [1, 3])
def test_planted_modes_are_recovered(delay):
    eigenvalues = [0.9 * np.exp(0.7j), 0.5, 0.98]
    modes, states = planted(eigenvalues, [2, 5, 3])
    fit = fit_modes(states, delay)
    assert len(fit.eigenvalues) == 4
    for mode, eigenvalue in zip(modes.T, eigenvalues, strict=True):
        nearest = np.abs(fit.eigenvalues - eigenvalue).argmin()
        assert fit.eigenvalues[nearest] == pytest.approx(eigenvalue) and alignment(
            fit.vectors[:, nearest], mode
        ) == pytest.approx(1)
    # The large mode dies fast, so the two rankings disagree.
    assert alignment(fit.top(1, "amplitude")[:, 0], modes[:, 1]) == pytest.approx(1)
    assert alignment(fit.top(1, "time_averaged")[:, 0], modes[:, 2]) == pytest.approx(1)
    errors = reconstruction_errors(fit.states, states.shape[1], delay, 4)
    assert errors["reconstruction_error/exact"] < 1e-8 < 0.1 < errors["reconstruction_error/noise_exact"]


def test_the_reduced_fit_equals_pydmd_on_the_full_states():
    states = np.random.default_rng(0).standard_normal((10, 40))
    ours, plain = fit_modes(states, 3), HankelDMD(svd_rank=-1, d=3, exact=True).fit(states.T)
    strength = np.abs(plain.amplitudes) * np.linalg.norm(plain.modes[:40], axis=0)
    np.testing.assert_allclose(np.sort(ours.strength("amplitude")), np.sort(strength))
    np.testing.assert_allclose(project_steps(states, ours.vectors), project_steps(states, plain.modes[:40]))


@pytest.mark.parametrize(("delay", "exact"), [(1, True), (1, False), (4, True), (4, False)])
@pytest.mark.parametrize("drift", [0, 1])
def test_a_long_texts_fit_equals_pydmd(monkeypatch, delay, exact, drift):
    monkeypatch.delattr(np, "roots")  # The slow way out must not be needed.
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((150, 200))
    states = (noise + drift * noise.cumsum(0)) * rng.lognormal(size=(150, 1))
    ours, plain = fit_modes(states, delay, exact), HankelDMD(svd_rank=-1, d=delay, exact=exact).fit(states.T)
    strength = np.abs(plain.amplitudes) * np.linalg.norm(plain.modes[:200], axis=0)
    assert np.abs(ours.eigenvalues).min() < 1 < np.abs(ours.eigenvalues).max()
    np.testing.assert_allclose(np.sort(ours.strength("amplitude")), np.sort(strength), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(np.sort(np.abs(ours.eigenvalues)), np.sort(np.abs(plain.eigs)))
    np.testing.assert_allclose(project_steps(states, ours.vectors), project_steps(states, plain.modes[:200]))


def test_roots_that_do_not_settle_are_left_to_numpy(monkeypatch):
    monkeypatch.setattr(companion, "_MOST_STEPS", 1)
    np.testing.assert_allclose(np.sort(companion._roots(np.array([-30.0, 31, -10, 1]))), [2, 3, 5])


def test_the_layer_with_the_steepest_rise_below_the_threshold_is_chosen():
    assert choose_layer({4: 0.1, 5: 0.2, 6: 0.4, 7: 0.99}, 0.25) == 5
    with pytest.warns(UserWarning, match="No layer"):
        assert choose_layer({4: 0.5, 5: 0.3, 6: 0.4}, 0.25) == 5


@pytest.mark.parametrize(
    ("family", "name"),
    [("llama", "down_proj"), ("qwen3", "down_proj"), ("gpt2", "mlp.c_proj"), ("gpt_neox", "dense_4h_to_h")],
)
def test_the_down_projection_is_found(load, family, name):
    clf = load(family)
    assert down_projections(clf) == [module for path, module in clf.model.named_modules() if path.endswith(name)]


def own_states(clf, text, layer):
    """From plain transformers: the layer's down projection at every position, and where the text lies."""
    seen, encoded = [], clf.prompter.encode(text)
    projection = down_projections(clf)[layer]
    with projection.register_forward_hook(lambda module, inputs, output: seen.append(output[0].numpy())):
        clf.model(torch.tensor([encoded.ids]))
    return seen[0], encoded.start, encoded.stop


def papers_scores(h, b, before, delay, ranking, projected, kept=5):
    """The paper's equations 2 to 21 in NumPy, on full-width states h (tokens, width). `before` precedes h[0]."""
    x = (h - b).T
    m, n = x.shape
    hankel = np.vstack([x[:, shift : n - delay + 1 + shift] for shift in range(delay)])
    u, s, vt = np.linalg.svd(hankel[:, :-1], full_matrices=False)
    advanced = hankel[:, 1:] @ vt.T / s
    eigenvalues, w = np.linalg.eig(u.T @ advanced)
    modes = u @ w if projected else advanced @ w
    amplitudes = np.linalg.pinv(modes) @ hankel[:, 0]
    modes = modes[:m]
    strength = np.abs(amplitudes) * np.linalg.norm(modes, axis=0)
    if ranking == "time_averaged":
        strength = strength * np.mean([np.abs(eigenvalues) ** t for t in range(n)], axis=0)
    top = modes[:, np.argsort(-strength)[:kept]]
    steps = np.diff(np.vstack([before, h]), axis=0)
    return (np.abs(steps @ top.conj()) / np.linalg.norm(top, axis=0)).sum(axis=1)


LONG = "quite poor camera and broken screen today the phone was really great"


@pytest.fixture(scope="module", params=["llama", "qwen3", "gpt2"])
def with_system_message(load, request):
    return load(request.param, dtype="float64", system="Sort the reviews.")


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_four_variants_equal_the_papers_equations(with_system_message, variant):
    clf, options = with_system_message, VARIANTS[variant]
    h, start, stop = own_states(clf, LONG, 2)
    delay = 3 if options["delay"] == "auto" else 1
    expected = papers_scores(h[start:stop], h[start - 1], h[start - 1], delay, options["ranking"], projected=delay > 1)
    found = attriflow.explain(clf, [LONG, "awful"], method="dmdintel", options={"layer": 2, **options})[0]
    assert stop - start == len(found.words) and found.details["delay"] == delay
    np.testing.assert_allclose(found.scores, expected, rtol=1e-4)


def test_the_empty_prompts_bias_and_exact_higher_order_modes_are_options(load):
    clf = load(dtype="float64")
    (h, start, stop), empty = own_states(clf, LONG, 2), own_states(clf, "", 2)[0]
    options = {"layer": 2, "delay": 3, "bias": "empty_prompt", "mode_kind": "exact"}
    np.testing.assert_allclose(
        attriflow.explain(clf, [LONG], method="dmdintel", options=options)[0].scores,
        papers_scores(h[start:stop], empty[-1], h[start - 1], 3, "amplitude", projected=False),
        rtol=1e-4,
    )


def test_without_a_token_before_the_text_the_bias_is_the_empty_prompts(load):
    clf = load("gpt2", dtype="float64", prompt="{text}\nSentiment:")
    (h, start, stop), b = own_states(clf, LONG, 2), own_states(clf, "", 2)[0][-1]
    (found,) = attriflow.explain(clf, [LONG], method="dmdintel", options={"layer": 2})
    assert start == 0
    np.testing.assert_allclose(found.scores, papers_scores(h[:stop], b, b, 1, "amplitude", False), rtol=1e-4)


def test_the_cosines_are_taken_with_the_token_before_the_text(load):
    clf = load(dtype="float64")
    for layer, found in layer_cosines(clf, [LONG], "before_text", "full").items():
        h, start, stop = own_states(clf, LONG, layer)
        unit = h / np.linalg.norm(h, axis=1, keepdims=True)
        assert found == pytest.approx((unit[start:stop] @ unit[start - 1]).mean(), abs=1e-6)


@pytest.fixture(scope="module", params=["llama", "qwen3", "gpt2"])
def half_and_wide(load, request):
    """A model in bfloat16, and one with the same weights in float32."""
    half, wide = load(request.param, dtype="bfloat16"), load(request.param)
    wide.model.load_state_dict(half.model.state_dict())
    return half, wide


@pytest.mark.parametrize("method", ["dmdintel", "pca"])
def test_a_bfloat16_model_gives_the_scores_of_its_weights_in_float32(half_and_wide, method):
    half, wide = half_and_wide

    def scores(clf, **options):
        return attriflow.explain(clf, [LONG], method=method, options={"layer": 2, **options})[0].scores

    np.testing.assert_allclose(scores(half), scores(wide), rtol=1e-3)
    assert not np.allclose(scores(half, precision="model"), scores(wide), rtol=1e-3)


def test_stopping_early_reads_the_same_states(load):
    from attriflow.methods.dmdintel.states import trajectories
    from attriflow.methods.examples import TextExample, ensure_logits

    clf, options = load(dtype="float64"), {"layer": 1, "layer_offset": 0, "threshold": 0, "debias": True}
    whole, early = ([TextExample(clf, text) for text in tiny.TEXTS] for _ in range(2))
    ensure_logits(early)
    for a, b in zip(*(trajectories(clf, examples, None, **options) for examples in (whole, early)), strict=True):
        np.testing.assert_allclose(a.steps, b.steps, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "fallback"), [("great", "step norm"), ("great phone", "plain DMD"), (tiny.TEXTS[2], None)]
)
def test_short_texts_fall_back_and_say_so(load, text, fallback):
    (found,) = attriflow.explain(load(), [text], method="dmdintel", options={"delay": "auto", "layer": 2})
    assert found.details["fallback"] == fallback and found.scores.min() > 0


def test_reconstruction_errors_are_computed_once_and_do_not_count_as_the_methods_time(load, monkeypatch):
    clf, calls = load(dtype="float64"), []

    def taking_an_hour(*arguments):
        calls.append(arguments)
        return reconstruction_errors(*arguments)

    monkeypatch.setattr(method, "reconstruction_errors", taking_an_hour)
    clock = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 3600 * len(calls))
    with timed() as stopwatch:
        (explanation,) = attriflow.explain(clf, [LONG], method="dmdintel", options={"layer": 2})
    monkeypatch.undo()
    copied = pickle.loads(pickle.dumps(explanation))
    assert explanation.scores.any() and 0 < stopwatch.seconds < 3600
    h, start, stop = own_states(clf, LONG, 2)
    states = (h[start:stop] - h[start - 1]).T
    plain = DMD(svd_rank=-1, exact=True).fit(states)
    expected = np.linalg.norm(states - plain.reconstructed_data) / np.linalg.norm(states)
    assert explanation.details["reconstruction_error/exact"] == pytest.approx(expected)
    assert type(explanation.details) is dict and explanation.details["layer"] == 2 and len(calls) == 1
    assert copied.to_dict() == explanation.to_dict()


@pytest.mark.parametrize("smallest", [1e-1, 2e-5, 5e-6, 0])
def test_the_bound_that_saves_an_svd_never_changes_the_number_of_modes(smallest):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal(shape))[0] for shape in ((9, 9), (20, 9)))
    snapshots = left @ np.diag([*[1] * 8, smallest]) @ right.T
    fit = fit_modes(np.vstack([snapshots, rng.standard_normal(20)]), 1)
    assert len(fit.eigenvalues) == 8 + (smallest > 1e-5)


CHANGES = {
    "nothing": lambda model, token: None,
    "queries": lambda model, token: model.transformer.h[3].attn.c_attn.weight.data[:, :16].mul_(2),
    "last layer": lambda model, token: model.transformer.h[3].mlp.c_proj.weight.data.neg_(),
    "a token": lambda model, token: model.transformer.wte.weight.data[token].add_(1),
    "a late position": lambda model, token: model.transformer.wpe.weight.data[25].add_(1),
    "a hook": lambda model, token: model.transformer.h[0].mlp.register_forward_hook(lambda *given: None),
}


@pytest.mark.filterwarnings("ignore:No layer with a successor")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_layer_is_calibrated_again_only_if_the_model_has_changed(load, monkeypatch, change, dtype):
    clf, calls = load("gpt2", dtype=dtype), []
    mean_cosine = reading._mean_cosine
    attriflow.explain(clf, [LONG], method="dmdintel")
    monkeypatch.setattr(reading, "_mean_cosine", lambda *given: calls.append(1) or mean_cosine(*given))
    CHANGES[change](clf.model, clf.prompter.tokenizer.encode(" the")[0])
    (second,) = attriflow.explain(clf, [LONG], method="dmdintel")
    assert bool(calls) == (change != "nothing")
    fresh = attriflow.load_text_classifier(
        clf.model, tokenizer=clf.prompter.tokenizer, prompt=tiny.PROMPT, labels=tiny.LABELS
    )
    np.testing.assert_array_equal(second.scores, attriflow.explain(fresh, [LONG], method="dmdintel")[0].scores)
