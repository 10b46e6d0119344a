import json

import pytest

from riskscale import run_audit

FILES = [f"scores/bssr1_{name}.npz" for name in ("face_c", "face_g", "finger_left", "finger_right")]


@pytest.mark.parametrize("name", [*FILES, "features/lfw_dlib.npz"])
def test_figures_agree_with_brute_force(public_data, tmp_path, name):
    expected = json.loads((public_data / "expected.json").read_text())[name]
    result = run_audit(public_data / name, tmp_path, sizes=[200, 1000])
    rate = {(p.model, p.size): p.rate for p in result.predictions if p.rank == 1}
    cmc, weibull = result.measured.cmc, result.fits.weibull
    found = {
        "probes": (result.counts.probes, 0),
        "gallery_size": (result.counts.gallery_size, 0),
        "rank1": (cmc[0].rate, 1e-6),
        "rank1_best": (cmc[0].best, 1e-6),
        "rank1_worst": (cmc[0].worst, 1e-6),
        "rank10": (cmc[9].rate, 1e-6),
        "exact_rank1_at_200": (rate["exact", 200], 1e-6),
        "binomial_rank1_at_1000": (rate["binomial", 1000], 0.003),
        "eer": (result.measured.eer, 0.003),
        "weibull_shape": (weibull.shape, 0.002),
        "weibull_r2": (weibull.r2, 0.002),
        "weibull_rank1_at_1000": (rate["weibull", 1000], 0.002),
    }
    assert expected == {key: pytest.approx(value, abs=tolerance) for key, (value, tolerance) in found.items()}
