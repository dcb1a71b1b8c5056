"""Lattices as Kaldi's scripts, HTK, SRILM and pocketsphinx write them, and folders of them."""

import gzip
import math

import pytest

from manystream import InputError
from manystream.rescoring import Rescorer, read_lattices, write_lattices

SPHINX = "# getcwd: /this/is/bogus\n# -logbase 1.000100e+00\n#\nFrames 214\n#\nNodes 2 (NODEID WORD STARTFRAME)\n"


def kaldi(key, word="cat"):
    return f"{key} \n0\t1\t{word}\t1.5,4,7_8\n1\n\n"


def slf(header, first, second, nodes="I=0\nI=1\n"):
    return f"VERSION=1.0\n{header}\nN=2 L=2\n{nodes}J=0 S=0 E=1 W=hat {first}\nJ=1 S=0 E=1 W=cat {second}\n"


def converted(key, hat="hat", cat="cat", nothing="!NULL"):
    """Kaldi's convert_slf.pl writes no scales, and adds a last node."""
    links = [(0, 1, hat, -10, -9), (0, 1, cat, -30, -1), (1, 2, nothing, 0, 0)]
    lines = ["VERSION=1.1", f"UTTERANCE={key}", "N=3\tL=3", *(f"I={node}\tt={node / 3:.2f}" for node in range(3))]
    lines += ["J={}\tS={}\tE={}\tW={}\tv=0.000000\ta={:f}\tl={:f}".format(n, *link) for n, link in enumerate(links)]
    return "\n".join(lines) + "\n\n"


def paths(source, **options):
    return {lattice.id: dict(lattice.nbest(5)) for lattice in read_lattices(source, **options)}


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words").write_text("<eps> 0\nhat 1\ncat 2\n7 3\n")

    def save(text, name="u1.slf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return name

    return save


@pytest.mark.parametrize(
    ("text", "hat", "cat"),
    [
        (converted("u1"), -10, -4),
        (slf("lmscale=0.00 wdpenalty=0.00", "a=-10 l=-9", "a=-11 l=-1"), -1, -1.1),
        (slf("lmscale=10", "a=-10 n=-9", "a=-11 n=-1"), -1.9, -1.2),
        (slf("lmscale=0 ngscale=5", "a=-10 ngram=-9 l=-1", "a=-11 ngram=-1"), -11, -3.2),
        (slf("acscale=0.5", "a=-10 l=-9", "a=-11 l=-1"), -14, -6.5),
        (slf("acscale=0.5 lmscale=1 prscale=2 x1scale=3", "a=-10 r=-1 ds=-50", "a=-11 x1=-1 x2=-50"), -7, -8.5),
        (slf("lmscale=1", "", "a=-1", nodes="I=0\nI=1 a=-5\n"), -5, -1),
        (slf("lmscale=1", "a=-2", "a=-1", nodes=""), -2, -1),
        (slf("base=0 wdpenalty=0 lmscale=1", "a=0.5", "a=0.25"), math.log(0.5), math.log(0.25)),
        (slf("base=0 lmscale=1", "a=0", "a=1"), None, 0),
        (slf("lmscale=1", "a=-1 l=-inf", "a=-2"), None, -2),
    ],
    ids=range(11),
)
def test_every_score_and_scale_of_slf_counts(save, text, hat, cat):
    expected = {"cat": cat} if hat is None else {"hat": hat, "cat": cat}
    assert paths(save(text)) == {"u1": pytest.approx(expected)}
    (rescored,) = Rescorer().rescore_lattices(read_lattices("u1.slf"))
    assert dict(rescored.nbest(5)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (slf("UTTERANCE=data/test/u7.mfc", "", ""), "u7"),
        (slf("UTTERANCE=u7.plp=data/all.plp[0,99]", "", ""), "u7"),
        (slf('UTTERANCE="my talk.wav"', "", ""), "my_talk"),
        (slf("UTTERANCE=take(2)", "", ""), "take(2)"),
        (slf("UTTERANCE=ann/v1.2", "", ""), "ann/v1.2"),
        (converted("ann/u7.wav"), "ann/u7.wav"),
        (kaldi("watch_v=ab1-0001"), "watch_v=ab1-0001"),
    ],
    ids=range(7),
)
def test_ids(save, text, key):
    assert list(paths(save(text))) == [key]


@pytest.mark.parametrize("text", [kaldi("u1", "2"), converted("u1", "1", "2", "0")], ids=["archive", "converted"])
def test_numbers_need_their_table(save, text):
    with pytest.raises(InputError, match=r"line 1: its words are numbers.*--words"):
        paths(save(text))
    assert next(iter(paths("u1.slf", words="words")["u1"])) == "cat"


def test_an_archive_is_in_words_or_in_numbers_throughout(save):
    save(kaldi("u1", "cat") + kaldi("u2", "7"), "lat.1")
    assert list(paths("lat.1")["u2"]) == list(paths("lat.1", words="words")["u2"]) == ["7"]
    with pytest.raises(InputError, match="line 5: word 2x is not in words"):
        paths(save(kaldi("u1", "2") + kaldi("u2", "2x")), words="words")


def test_specifiers_name_files_and_never_run_commands(save, tmp_path):
    expected = paths(save(kaldi("u1"), "lat.1"))
    assert paths("ark:lat.1") == paths("ark,s,cs:lat.1") == paths("t,ark:lat.1") == expected
    write_lattices("ark,t:out", read_lattices("lat.1"))
    assert paths("out") == expected
    with pytest.raises(InputError, match="commands are never run"):
        paths("ark:touch ran |")
    with pytest.raises(InputError, match="commands are never run"):
        write_lattices("ark:| touch ran", [])
    assert not (tmp_path / "ran").exists()
    with pytest.raises(InputError, match="script files"):
        paths("scp:lat.scp")


def test_an_empty_job_is_named_and_a_missing_one_refused(save):
    save(kaldi("u1"), "decode/lat.1.gz")
    save("", "decode/lat.2.gz")
    save(kaldi("u3"), "decode/lat.3.gz")
    with pytest.warns(UserWarning, match=r"lat.2.gz holds no lattice"):
        assert list(paths("decode")) == ["u1", "u3"]
    save("4\n", "decode/num_jobs")
    with pytest.raises(InputError, match=r"has no lat.4.gz"):
        paths("decode")


def test_sphinx_lattices_are_refused_with_the_flag_that_writes_slf(save):
    with pytest.raises(InputError, match="-outlatfmt htk"):
        paths(save(SPHINX, "u1.lat"))


@pytest.mark.parametrize("text", [kaldi("u1").replace("1\n\n", "1 2 a\n1 2 b\n2\n"), converted("u1")], ids=range(2))
def test_a_lattice_past_the_limit_is_refused(save, monkeypatch, text):
    monkeypatch.setattr("manystream.rescoring.lattices.arcs.MAX_ARCS", 2)
    with pytest.raises(InputError, match="limit of 2 arcs"):
        paths(save(text))


def test_a_folder_keeps_every_lattice_under_its_id(save, tmp_path):
    ids = ["../x", ".x", "u1", "U1", "\u00e9", "e\u0301", "a.wav", "take(2)", "长" * 100, "长" * 101]
    write_lattices("out", read_lattices(save("".join(map(kaldi, ids)))), format="slf")
    assert sorted(paths("out")) == sorted(ids)
    assert len({path.name.lower() for path in (tmp_path / "out").iterdir()}) == len(ids)


def test_a_folder_changes_only_when_every_lattice_has_been_read(save, tmp_path):
    save(slf("UTTERANCE=b", "", ""), "out/a.slf")
    save(slf("UTTERANCE=c", "", ""), "out/b.slf")
    with pytest.raises(InputError):
        write_lattices("out", read_lattices(["out", save("broken lattice")]), format="slf")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.slf", "b.slf"]
    (tmp_path / "out/b.slf").chmod(0o600)
    write_lattices("out", read_lattices("out"), format="slf")
    assert (tmp_path / "out/b.slf").stat().st_mode & 0o777 == 0o600
    assert list(paths(["out/b.slf", "out/c.slf"])) == ["b", "c"]
