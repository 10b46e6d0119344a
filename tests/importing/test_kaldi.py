"""Archives and scripts, as kaldiio writes them."""

import codecs
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from riskscale import InputError
from riskscale.importing.containers import is_container, open_container
from riskscale.importing.kaldi import archives_of
from tests.importing import samples as s

KEYS = [f"utt-{row}é" for row in range(len(s.FEATURES))]
SINGLES = s.FEATURES.astype(np.float32)


def save(name="x", rows=SINGLES, keys=KEYS, **options):
    Path(name).parent.mkdir(exist_ok=True)
    kaldiio.save_ark(f"{name}.ark", dict(zip(keys, rows, strict=False)), scp=f"{name}.scp", **options)


def read(path):
    with open_container(Path(path)) as arrays:
        return arrays["sample_id"].vector().tolist(), np.concatenate(list(arrays["features"].slabs()))


@pytest.mark.parametrize("suffix", ["ark", "scp"])
@pytest.mark.parametrize(
    ("rows", "options", "tolerance"),
    [
        (SINGLES, {}, 0),
        (s.FEATURES, {}, 0),
        (SINGLES, {"text": True}, 0),
        (SINGLES[:, None], {}, 0),
        (s.FEATURES[:, None], {}, 0),
        (SINGLES[:, None], {"text": True}, 0),
        *((SINGLES[:, None], {"compression_method": method}, 0.05) for method in (2, 3, 5)),
    ],
)
def test_every_encoding_of_a_vector_whatever_the_name(small_pieces, suffix, rows, options, tolerance):
    save(rows=rows, **options)
    Path("nameless").write_bytes(Path(f"x.{suffix}").read_bytes())
    keys, features = read("nameless")
    assert keys == KEYS and features.dtype == rows.dtype
    np.testing.assert_allclose(features, rows.reshape(SINGLES.shape), rtol=0, atol=tolerance)


def test_subjects_come_from_utt2spk_in_any_order(load):
    save()
    s.labels("utt2spk", [f"{key} {subject}" for key, subject in zip(KEYS, s.SUBJECT, strict=True)][::-1])
    store = load("x.scp", subjects="utt2spk")
    assert store["subject"].tolist() == s.SUBJECT and store["sample_id"].tolist() == KEYS
    np.testing.assert_array_equal(store["features"], SINGLES)


def test_a_pattern_of_archives(load):
    save("xvector.2", SINGLES[:10], KEYS[:10])
    save("xvector.10", SINGLES[10:], KEYS[10:])
    s.labels("utt2spk", map(" ".join, zip(KEYS, s.SUBJECT, strict=True)))
    store = load("xvector.*.ark", subjects="utt2spk")
    assert store["subject"].tolist() == s.SUBJECT
    np.testing.assert_array_equal(store["features"], SINGLES)


def test_a_script_picks_from_several_archives():
    save("a", SINGLES[:10], KEYS[:10])
    save("b", SINGLES[10:], KEYS[10:], text=True)
    lines = (Path("a.scp").read_text("utf-8") + Path("b.scp").read_text("utf-8")).splitlines()
    chosen = [12, 3, 29, 0]
    s.text("some.scp", "\ufeff" + "\r\n\r\n".join(lines[row] for row in chosen))
    keys, features = read("some.scp")
    assert keys == [KEYS[row] for row in chosen]
    np.testing.assert_array_equal(features, SINGLES[chosen])
    assert archives_of(Path("some.scp")) == [Path.cwd() / "b.ark", Path.cwd() / "a.ark"]
    assert archives_of(Path("a.ark")) == archives_of(Path()) == archives_of(Path("*.scp")) == []


def test_paths_are_from_the_working_folder_or_from_the_script():
    save("exp/x")
    assert read("exp/x.scp")[0] == KEYS
    s.text("exp/x.scp", Path("exp/x.scp").read_text("utf-8").replace("exp/", ""))
    assert read("exp/x.scp")[0] == KEYS
    save("x", -SINGLES)
    with pytest.raises(InputError, match=r"could be .*x\.ark or .*exp/x\.ark"):
        read("exp/x.scp")
    Path("x.ark").unlink()
    with pytest.raises(InputError, match=r"no file at .*x\.ark"):
        read("x.scp")


def test_text_from_windows_with_failed_captures(capfd):
    s.text("x.txt", codecs.BOM_UTF8 + b"a  [ 1 2 ]\r\n\r\nb  [ nan -nan ]\r\nc [ ]\r\nd [ 3 4e-2 ]")
    keys, features = read("x.txt")
    assert keys == list("abcd")
    np.testing.assert_array_equal(features, np.float32([[1, 2], [np.nan] * 2, [np.nan] * 2, [3, 0.04]]))
    assert not capfd.readouterr().err


def test_entries_on_one_line_are_not_dropped():
    with pytest.raises(InputError, match="line feed"):
        read(s.text("x.ark", "a [ 1 2 ]\rb [ 3 4 ]\r"))


@pytest.mark.parametrize("line", ["alice, [ 0.5 2. ]", '{"embedding": [ 0.5, 2 ]}', "alice\t[ 0.5 2. ]", "a b 0.5"])
def test_tables_are_not_archives(line):
    assert not is_container(Path(s.labels("table", [line] * 3)))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("touch ran |", "line 31 is a command"),
        ("touch ran|  ", "line 31 is a command"),
        ("| touch ran", "line 31 is a command"),
        ("touch ran |:3", "line 31 is a command"),
        ("-", "standard input"),
        ("x.ark:8[0:2]", "range"),
        ("x.ark:3", "not a vector"),
        ("x.ark:999999", "cut short"),
        pytest.param("a" * 300, "there is no file", id="long"),
        ("", "line 31 is not 'KEY"),
    ],
)
def test_a_script_runs_nothing(target, message):
    save()
    s.text("x.scp", Path("x.scp").read_text("utf-8") + f"last {target}\n")
    with pytest.raises(InputError, match=message):
        read("x.scp")
    assert not Path("ran").exists()


def test_an_archive_named_like_a_command_is_only_read():
    save()
    Path("x.ark").rename("touch ran |")
    assert read("touch ran |")[0] == KEYS
    assert not Path("ran").exists()


class LeavesAFile:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("suffix", ["ark", "scp"])
@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (LeavesAFile(), {"write_function": "pickle"}, "pickle .PKL."),
        (SINGLES[0], {"write_function": "numpy"}, "NumPy's format"),
        ((16000, np.zeros(9, np.int16)), {}, "is audio"),
        (np.arange(6, dtype=np.int32), {}, "integers"),
        (SINGLES, {}, "frames"),
        (SINGLES, {"text": True}, "frames"),
        (SINGLES[0, :4], {}, "has 4 values, and 'utt-0é' has 6"),
        (SINGLES[0, :4], {"text": True}, "has 4 values, and 'utt-0é' has 6"),
    ],
)
def test_other_entries_are_refused_by_name(suffix, last, options, message):
    save()
    save(rows=[last], keys=["last"], append=True, **options)
    with pytest.raises(InputError, match=f"'last'.*{message}"):
        read(f"x.{suffix}")
    assert not Path("ran").exists()


@pytest.mark.parametrize("options", [{}, {"text": True}])
def test_a_cut_within_any_entry_is_an_error(options):
    save(rows=SINGLES[:1], **options)
    first_bytes = Path("x.ark").stat().st_size
    save(rows=SINGLES[:2], **options)
    whole = Path("x.ark").read_bytes().removesuffix(b"\n")
    for length in range(first_bytes + 1, len(whole)):
        s.text("x.ark", whole[:length])
        for name in ("x.ark", "x.scp"):
            with pytest.raises(InputError, match="cut short"):
                read(name)
