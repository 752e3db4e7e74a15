import numpy as np
import pytest
import tiny
import torch
from pydmd import HankelDMD

import attriflow
from attriflow.methods.dmdintel.modes import fit_modes, project_steps, reconstruction_errors
from attriflow.methods.dmdintel.states import choose_layer, down_projections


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
    errors = reconstruction_errors(states, delay, fit)
    assert errors["reconstruction_error/exact"] < 1e-8 < 0.1 < errors["reconstruction_error/noise_exact"]


def test_the_reduced_fit_equals_pydmd_on_the_full_states():
    states = np.random.default_rng(0).standard_normal((10, 40))
    ours, plain = fit_modes(states, 3), HankelDMD(svd_rank=-1, d=3, exact=True).fit(states.T)
    strength = np.abs(plain.amplitudes) * np.linalg.norm(plain.modes[:40], axis=0)
    np.testing.assert_allclose(np.sort(ours.strength("amplitude")), np.sort(strength))
    np.testing.assert_allclose(project_steps(states, ours.vectors), project_steps(states, plain.modes[:40]))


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


def test_scores_follow_the_formula_from_the_models_own_states(load):
    clf, text, seen = load(dtype="float64"), tiny.TEXTS[2], []
    hook = clf.model.model.layers[2].mlp.down_proj.register_forward_hook(lambda m, a, out: seen.append(out[0].numpy()))
    encoded = clf.prompter.encode(text)
    for ids in (encoded.ids, clf.prompter.encode("").ids):
        clf.model(torch.tensor([ids]))
    hook.remove()
    states = seen[0][encoded.start - 1 : encoded.stop] - seen[1][-1]
    eigenvalues, modes = np.linalg.eig(states[2:].T @ np.linalg.pinv(states[1:-1].T))
    modes = modes[:, np.abs(eigenvalues) > 1e-8]
    expected = np.abs(np.diff(states, axis=0) @ modes.conj()).sum(1)
    (found,) = attriflow.explain(clf, [text], method="dmdintel", options={"layer": 2, "modes": 99})
    np.testing.assert_allclose(found.scores, expected, rtol=1e-5)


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
