"""A fast DMD for long texts. Their snapshots are linearly independent, so DMD's operator is a companion matrix.

The eigenvalues are then the roots of a polynomial, and need no general eigenproblem. The scores are PyDMD's, to about
1e-12 of the largest. This file exists for speed alone: on DistilGPT-2 and one CPU thread, the forward pass and the fit
took these milliseconds for one text.

    tokens   forward pass   plain DMD: here, PyDMD   higher-order DMD: here, PyDMD
       206            252                19,    46                       50,   115
       528            583               133,   492                      515,  1495

The reconstruction errors take up to four more fits, which PyDMD makes about twice as slow too.
"""

import numpy as np
from scipy.linalg import lstsq, solve_triangular

_MOST_STEPS = 100
_SETTLED = 1e-12
"""A polynomial's root counts as found once an iteration changes it by less than this share of its size."""


def companion_fit(snapshots: np.ndarray, exact: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """DMD's modes (width, m), their eigenvalues and their amplitudes, for m + 1 snapshots in columns.

    The modes are the exact ones if `exact` is set, and otherwise the projected ones.
    """
    x, y = snapshots[:, :-1], snapshots[:, 1:]
    # The operator takes each snapshot to the next, and the last of x to this mixture c of them all.
    c = _least_squares(x, y[:, -1])
    eigenvalues = _roots(np.append(-c, 1))
    w = _eigenvectors(c, eigenvalues)
    span = y if exact else x
    first = _least_squares(y, x[:, 0]) if exact else np.eye(len(c))[0]
    return span @ w.real + 1j * (span @ w.imag), eigenvalues, np.linalg.solve(w, first)


def _roots(p: np.ndarray) -> np.ndarray:
    """The roots of the polynomial sum(p[k] z^k), whose leading coefficient is 1.

    Aberth's method takes Newton's steps on all the roots at once, while they repel each other. If it fails, NumPy's
    slower routine is used.
    """
    m = len(p) - 1
    z = np.exp(2j * np.pi * (np.arange(m) + 0.3) / m)  # Most of a sequence's eigenvalues lie near the unit circle.
    moving = np.arange(m)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            gaps = z[moving, None] - z
            gaps[np.arange(len(moving)), moving] = np.inf
            steps = 1 / (_logarithmic_derivative(p, z[moving]) - (1 / gaps).sum(axis=1))
            z[moving] -= np.nan_to_num(steps)  # At an exact root, the step is undefined.
            moving = moving[np.abs(steps) > _SETTLED * np.abs(z[moving])]
            if not len(moving):
                break
    # The roots' sum is known, and shows if one was found twice.
    has_all_roots = not len(moving) and abs(z.sum() + p[-2]) < 1e-9 * np.abs(z).sum()
    return z if has_all_roots else np.roots(p[::-1]).astype(complex)


def _logarithmic_derivative(p: np.ndarray, z: np.ndarray) -> np.ndarray:
    """p'(z) / p(z) for the polynomial p. Outside the unit circle, both are divided by z^m to avoid an overflow."""
    is_outside = np.abs(z) > 1
    powers = np.vander(np.where(is_outside, 1 / z, z), len(p), increasing=True)
    powers[is_outside] = powers[is_outside, ::-1]
    return powers @ (np.arange(len(p)) * p) / (powers @ p) / z


def _eigenvectors(c: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """The companion matrix's eigenvectors in columns, from the recurrence w[k - 1] + c[k] = λ w[k] with w[m - 1] = 1.

    For each eigenvalue λ, the recurrence runs in the direction in which rounding errors shrink.
    """
    grows = np.abs(eigenvalues) > 1
    small, large = eigenvalues[~grows], eigenvalues[grows]
    downward, upward = [np.ones_like(small)], [c[0] / large]
    for k in range(1, len(c)):
        downward.append(small * downward[-1] - c[-k])
        upward.append((upward[-1] + c[k]) / large)
    w = np.empty((len(c), len(c)), complex)
    w[:, ~grows], w[:, grows] = downward[::-1], upward
    return w


def upper_triangle(matrix: np.ndarray) -> np.ndarray | None:
    """The top square of a matrix that has only zeros below its diagonal, or None for any other matrix.

    Plain DMD's snapshots have this form, since they come from a QR decomposition.
    """
    rows, columns = matrix.shape
    return matrix[:columns] if rows >= columns and not np.tril(matrix, -1).any() else None


def _least_squares(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    triangle = upper_triangle(matrix)
    if triangle is not None and triangle.diagonal().all():
        return solve_triangular(triangle, target[: len(triangle)])
    return lstsq(matrix, target, lapack_driver="gelsy")[0]
