"""Dynamic mode decomposition (DMD) of a sequence of states, and how well its modes reconstruct them.

DMD fits a linear map from each *snapshot* to the next. A snapshot is one state, or in higher-order DMD a stack of
`delay` successive states. The map's eigenvectors are the *modes*.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydmd.dmdoperator import DMDOperator
from scipy.linalg import lstsq
from scipy.linalg.lapack import dtrtri

from attriflow.methods.dmdintel.companion import companion_fit, upper_triangle

_COMPANION_FROM_RANK = 64
"""From this many modes on, `companion_fit` is used in place of PyDMD if the snapshots are linearly independent."""
_NEGLIGIBLE = 1e-5
"""Singular values below this share of the largest are float32 rounding from the model."""


@dataclass
class Modes:
    """The DMD modes of one text, with their eigenvalues and their amplitudes in the first snapshot.

    The modes and the states are held as coordinates in `basis`, an orthonormal basis (width, span) of the states' span.
    """

    basis: np.ndarray
    coordinates: np.ndarray
    """The modes' coordinates in the basis, shaped (span, modes)."""
    eigenvalues: np.ndarray
    amplitudes: np.ndarray
    states: np.ndarray
    """The states' coordinates in the basis, shaped (tokens, span)."""
    delay: int
    """How many successive states each snapshot stacks. 1 is plain DMD."""

    @property
    def vectors(self) -> np.ndarray:
        """The modes in the model's own coordinates, shaped (width, modes)."""
        return self.basis @ self.coordinates

    def strength(self, ranking: str) -> np.ndarray:
        """Each mode's initial amplitude, or under `time_averaged` its mean amplitude over the text.

        An amplitude depends on its mode's scale, so both rankings multiply it by the mode's norm.
        """
        size = np.abs(self.amplitudes) * np.linalg.norm(self.coordinates, axis=0)
        return size if ranking == "amplitude" else size * np.abs(self._powers()).mean(axis=1)

    def order(self, ranking: str) -> np.ndarray:
        """The modes' indices, strongest first."""
        return np.argsort(-self.strength(ranking), kind="stable")

    def top(self, count: int, ranking: str) -> np.ndarray:
        """The `count` strongest modes in the model's own coordinates, shaped (width, count)."""
        return self.basis @ self.coordinates[:, self.order(ranking)[:count]]

    def rollout(self) -> np.ndarray:
        """The states (tokens, width) as the modes predict them from the first snapshot alone."""
        return ((self.vectors * self.amplitudes) @ self._powers()).T

    def _powers(self) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.eigenvalues[:, None] ** np.arange(len(self.states))


def auto_delay(tokens: int) -> int:
    """The delay that the option `delay: auto` stands for: a quarter of the tokens, within 2 to 8."""
    return min(max(tokens // 4, 2), 8)


def fit_modes(states: np.ndarray, delay: int, exact: bool = True) -> Modes | None:
    """Fit DMD to states (tokens, width), stacking `delay` of them. None if the states are too few, or all zero.

    The modes are the exact ones if `exact` is set, and otherwise the projected ones.
    """
    if len(states) < delay + 1:
        return None
    # The fit is the same in any orthonormal basis, and the states span far fewer dimensions than they have.
    basis, coordinates = np.linalg.qr(states.T.astype(np.float64))
    count = len(states) - delay + 1
    snapshots = np.vstack([coordinates[:, shift : shift + count] for shift in range(delay)])
    rank = _rank(snapshots[:, :-1])
    if not rank:
        return None
    are_independent = rank == count - 1
    if are_independent and rank >= _COMPANION_FROM_RANK:
        modes, eigenvalues, amplitudes = companion_fit(snapshots, exact)
    else:
        modes, eigenvalues, amplitudes = _pydmd_fit(snapshots, rank, exact)
    return Modes(basis, modes[: len(coordinates)], eigenvalues, amplitudes, coordinates.T, delay)


def _rank(x: np.ndarray) -> int:
    """The number of singular values that are not negligible."""
    if (triangle := upper_triangle(x)) is not None:
        # The Frobenius norms of a matrix and its inverse bound its condition number, at a tenth of an SVD's cost.
        inverse, is_singular = dtrtri(triangle)
        with np.errstate(all="ignore"):
            if not is_singular and np.linalg.norm(triangle) * np.linalg.norm(inverse) * _NEGLIGIBLE < 1:
                return len(triangle)
    singular = np.linalg.svd(x, compute_uv=False)
    return int((singular > _NEGLIGIBLE * singular[0]).sum())


def _pydmd_fit(snapshots: np.ndarray, rank: int, exact: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """DMD's modes, eigenvalues and amplitudes, from PyDMD's operator.

    PyDMD's own `DMD.fit` would add two more SVDs, for a warning and for the amplitudes.
    """
    operator = DMDOperator(
        rank, exact, forward_backward=False, rescale_mode=None, sorted_eigs=False, tikhonov_regularization=None
    )
    operator.compute_operator(snapshots[:, :-1], snapshots[:, 1:])
    cutoff = np.finfo(float).eps * len(snapshots)
    amplitudes = lstsq(operator.modes, snapshots[:, 0], cutoff, lapack_driver="gelsy")[0]
    return operator.modes, operator.eigenvalues.astype(complex), amplitudes


def project_steps(steps: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Each token's score: the sum of the absolute projections of its step onto the directions (width, count).

    A step is a token's hidden state minus the previous token's: (tokens, width). The directions are normalised first.
    """
    norms = np.linalg.norm(directions, axis=0)
    return np.abs(steps @ (directions[:, norms > 0] / norms[norms > 0]).conj()).sum(axis=1)


def _relative_error(states: np.ndarray, estimate: np.ndarray) -> float | None:
    """The Frobenius norm of the estimate's error, relative to that of the states. None if it is not finite."""
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(states - estimate) / np.linalg.norm(states))
    return error if np.isfinite(error) else None


def reconstruction_errors(states: np.ndarray, width: int, delay: int, rank: int) -> dict[str, float | None]:
    """The relative error with which exact and projected modes predict all the states (tokens, n) from the first.

    For comparison, the result also holds both errors on white noise, and the error of PCA at this `rank`. The states
    may be in any orthonormal basis. `width` is the model's, and so that of the noise.
    """
    energy = np.linalg.svd(states, compute_uv=False) ** 2
    errors = _rollout_errors(states, delay) | _errors_on_noise((len(states), width), delay)
    errors["pca"] = float(np.sqrt(energy[rank:].sum() / energy.sum()))
    return {f"reconstruction_error/{kind}": error for kind, error in errors.items()}


def _rollout_errors(states: np.ndarray, delay: int) -> dict[str, float | None]:
    fits = {kind: fit_modes(states, delay, kind == "exact") for kind in ("exact", "projected")}
    return {kind: _relative_error(states, fit.rollout()) if fit else None for kind, fit in fits.items()}


@lru_cache(1024)
def _errors_on_noise(shape: tuple[int, int], delay: int) -> dict[str, float | None]:
    noise = np.random.default_rng(shape).standard_normal(shape)
    return {f"noise_{kind}": error for kind, error in _rollout_errors(noise, delay).items()}
