"""Small inputs for the tests of fusion, and the brute force that they are held to."""

import numpy as np
import xarray as xr

from tests.oracles import scores_dataset

IDS = np.array([f"s{n}" for n in range(150)], object)


def matrix(seed, strength=2.5, size=150):
    """Standard normal non-matches, with the mates on the diagonal."""
    return np.random.default_rng(seed).normal(size=(size, size)) + strength * np.eye(size)


def dataset(scores, seed=None, **more):
    """With a seed, the rows and the columns are shuffled."""
    size = len(scores)
    data = scores_dataset(scores, IDS[:size], IDS[:size], **more)
    if seed is None:
        return data
    rng = np.random.default_rng(seed)
    return data.isel(probe=rng.permutation(size), gallery=rng.permutation(size))


def opened(store):
    return xr.open_zarr(store, consolidated=False, chunks=None).load()


def non_matches(scores):
    return scores[~np.eye(len(scores), dtype=bool) & ~np.isnan(scores)]


def z_sum(matrices, is_mate=None):
    """Fusion by z, column by column."""
    is_mate = np.eye(len(matrices[0]), dtype=bool) if is_mate is None else is_mate
    standard = [(scores - np.nanmean(scores[~is_mate])) / np.nanstd(scores[~is_mate]) for scores in matrices]
    return np.where(np.isnan(standard).all(axis=0), np.nan, np.nansum(standard, axis=0))


def codes(fusion):
    return [notice.code for notice in fusion.warnings]


def message(fusion, code):
    [found] = [notice.message for notice in fusion.warnings if notice.code == code]
    return found
