"""Made-up subjects, and brute-force measures of how well they are told apart."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist


def people(classes, each, width, seed=0, noise=0.5):
    """Subjects differ along some directions, and a subject's samples mostly along others. ``each`` may be a list."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)

    def cloud(count, widest):
        turn = np.linalg.qr(rng.normal(size=(width, width)))[0]
        return rng.normal(size=(count, width)) * np.geomspace(widest, widest / 10, width) @ turn

    return cloud(classes, 2)[labels] + cloud(len(labels), 4 * noise), labels


def dataset(x, labels, **attributes):
    main = {"features": (("sample", "feature"), x)} if x.ndim == 2 else {"images": (("sample", "y", "x"), x)}
    return xr.Dataset(main | {name: ("sample", np.asarray(v)) for name, v in {"subject": labels, **attributes}.items()})


def rates(genuine, impostor, threshold):
    """FAR and FRR. A claim is accepted below the threshold."""
    return np.mean(impostor < threshold), np.mean(genuine >= threshold)


def claims(points, labels):
    """Genuine and impostor distances, with each subject's first sample enrolled."""
    enrolled = np.isin(np.arange(len(labels)), np.unique(labels, return_index=True)[1])
    found, same = cdist(points[~enrolled], points[enrolled]), labels[~enrolled, None] == labels[enrolled]
    return found[same], found[~same]


def eer(points, labels):
    genuine, impostor = claims(points, labels)
    return np.mean(min((rates(genuine, impostor, at) for at in genuine), key=lambda pair: abs(pair[0] - pair[1])))


def gram(matrix):
    """All that Euclidean distance depends on."""
    return matrix @ matrix.T
