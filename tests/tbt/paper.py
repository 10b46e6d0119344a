"""Yan, Xu and Tang, "Face Verification With Balanced Thresholds", equation by equation. Slow on purpose.

Three things are settled that the paper leaves open: X is centred, T has unit Frobenius norm when the stopping
rule is tried, and that rule uses the Frobenius norm. Samples are rows here, and columns in the paper.
"""

import numpy as np
import scipy.linalg
import scipy.optimize

K = 3


def class_centres(x, labels):
    return {c: x[labels == c].mean(axis=0) for c in np.unique(labels)}


def scatters(x, labels):
    """Equation 3: Sb and Sw."""
    centres, mean = class_centres(x, labels), x.mean(axis=0)
    between = sum(np.sum(labels == c) * np.outer(centre - mean, centre - mean) for c, centre in centres.items())
    within = sum(np.outer(sample - centres[c], sample - centres[c]) for sample, c in zip(x, labels, strict=True))
    return between, within


def eigenfaces(x, dim):
    return np.linalg.svd(x - x.mean(axis=0), full_matrices=False)[2][:dim].T


def pca_lda(x, labels, pca, dim):
    """Equation 4 after PCA. A projection matrix has columns of unit length."""
    p_pca = eigenfaces(x, pca)
    values, vectors = scipy.linalg.eigh(*scatters(x @ p_pca, labels))
    p_lda = vectors[:, np.argsort(-values)[:dim]]
    return p_pca @ (p_lda / np.linalg.norm(p_lda, axis=0))


def factors(t):
    """Equations 5 and 6: U, and the diagonal of Λ."""
    u, gamma, _ = np.linalg.svd(t, full_matrices=False)
    return u, gamma / np.linalg.norm(gamma)


def nearest(points):
    """The set S of each class."""
    return [
        [o for o in np.argsort(np.linalg.norm(points - point, axis=1), kind="stable") if o != c][:K]
        for c, point in enumerate(points)
    ]


def neighbour_sums(centres, u, gamma):
    """For each class, the sum of y over its nearest."""
    points = centres @ u
    return [sum((points[c] - points[o]) ** 2 for o in near) for c, near in enumerate(nearest(points * gamma))]


def objective(sums):
    """The matrix A of equation 11."""
    return sum(np.outer(a - b, a - b) for c, a in enumerate(sums) for other, b in enumerate(sums) if c != other)


def quadratic_programme(a):
    """Equation 11, exactly, by non-negative least squares.

    With z = ε² + s w and w on the simplex, z = (ε² 11' + s I) w, so z'Az = ‖Bw‖². That is homogeneous in w, so
    its minimiser on the simplex is the normalised minimiser of ‖Bw‖² + (1'w − 1)² over w ≥ 0.
    """
    m = len(a)
    floor = (0.1 / np.sqrt(m)) ** 2
    to_z = floor * np.ones((m, m)) + (1 - m * floor) * np.eye(m)
    values, vectors = np.linalg.eigh(a / np.trace(a))
    b = (vectors * np.sqrt(np.maximum(values, 0))).T @ to_z
    w = scipy.optimize.nnls(np.vstack([b, np.ones(m)]), np.r_[np.zeros(m), 1], maxiter=100 * m)[0]
    return to_z @ (w / w.sum())


def compact(x, labels, t):
    """Equations 12 and 15."""
    centres = class_centres(x @ t, labels)
    big_x, big_m = x.T, np.array([centres[c] for c in labels]).T
    return np.linalg.pinv(big_x @ big_x.T, rcond=1e-11, hermitian=True) @ big_x @ big_m.T


def imbalance(sums, gamma):
    """Not the paper's: the coefficient of variation of the terms that equation 9 compares."""
    terms = np.array(sums) @ gamma**2
    return terms.std() / terms.mean()


def train(method, x, labels, pca, dim, rounds=5):
    """T, of unit Frobenius norm, and each round's imbalance and step."""
    x = x.astype(float) - x.mean(axis=0, dtype=float)
    u, gamma = factors(eigenfaces(x, dim) if method == "eigenfaces" else pca_lda(x, labels, pca, dim))
    centres, history = np.array(list(class_centres(x, labels).values())), []
    for _ in range({"s-tbt": 1, "tbt": rounds}.get(method, 0)):
        old, sums = u * gamma, neighbour_sums(centres, u, gamma)
        before = imbalance(sums, gamma)
        gamma = np.sqrt(quadratic_programme(objective(sums)))
        if method == "tbt":
            u, gamma = factors(compact(x, labels, u * gamma))
        new = u * gamma
        history.append((before, np.linalg.norm(new @ new.T - old @ old.T)))
        if history[-1][1] < 0.1:
            break
    return u * gamma, history


def distance(t, x, other):
    """Equation 16."""
    return np.linalg.norm(t.T @ x - t.T @ other)


def accepts(t, threshold, x, enrolled):
    """Equation 2."""
    return min(distance(t, x, other) for other in enrolled) < threshold
