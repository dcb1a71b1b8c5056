"""Lists in lines and in folders, as NeMo, pocketsphinx, Kaldi and ESPnet write them, and files that are not lists."""

import json
import math

import pytest

from manystream import InputError, OptionError
from manystream.rescoring import read_nbest
from manystream.runtime.files import LONGEST_LINE

BEAMS = "the cat sat\t-1.5\nthe cat sad\t-2.5\nhello\t-0.25\n\t-7.0\n"
MANIFEST = "".join(json.dumps({"audio_filepath": f"wav/{key}.wav", "text": "x"}) + "\n" for key in ("u1", "u2"))
WORDS = "<eps> 0\nhat 1\ncat 2\n"


def kaldi_job(number):
    """These are the files that steps/rnnlmrescore.sh leaves."""
    columns = {"words": "1 ,2 ", "words_text": "hat ,cat ", "acwt": "1,2", "lmwt.withlm": "3,4", "lmwt.nolm": "0,0"}
    return {
        f"d/archives.{number}/{name}": "".join(
            f"u{number}-{n} {value}\n" for n, value in enumerate(values.split(","), 1)
        )
        for name, values in columns.items()
    }


def espnet_job(number):
    files = {f"d/logdir/keys.{number}.scp": f"u{number} dump/u{number}.flac\n"}
    for rank, word in enumerate(["hat", "cat"], 1):
        folder = f"d/logdir/output.{number}/{rank}best_recog"
        files |= {f"{folder}/text": f"u{number} {word}\n", f"{folder}/score": f"u{number} tensor(-{rank}.)\n"}
    return files


def without(files, *parts):
    return {name: text for name, text in files.items() if not any(part in name for part in parts)}


KALDI, ESPNET = kaldi_job(1) | kaldi_job(2), espnet_job(1) | espnet_job(2)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(files, path="d", **options):
        for name, text in ({path: files} if isinstance(files, str) else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        lists = read_nbest(path, **options)
        return {key: dict(zip(lists[key], lists.scores(key) or [None] * 9, strict=False)) for key in lists}

    return read


@pytest.mark.parametrize("beam_size", [None, 2])
def test_nemo_beams(read, beam_size):
    actual = read({"d": BEAMS, "m": MANIFEST}, manifest="m", beam_size=beam_size)
    assert actual == {"u1": {"the cat sat": -1.5, "the cat sad": -2.5}, "u2": {"hello": -0.25, "": -7}}


@pytest.mark.parametrize(
    ("beams", "options", "message"),
    [
        (BEAMS, {}, "NeMo's beams do; give their --manifest"),
        ("yes\t-1.5\nno\t-2.5\n", {}, "give their --manifest"),
        (BEAMS, {"manifest": "d"}, "not a manifest"),
        (BEAMS, {"manifest": "m", "beam_size": 4}, "4 lines are not 4 for each of the 2 entries"),
        (BEAMS + "a\t-9.0\n", {"manifest": "m"}, "5 lines are not the same number"),
        (BEAMS + "a\t-8.0\nb\t-9.0\n", {"manifest": "m"}, "line 1: the scores of u1 do not fall"),
        (BEAMS.replace("\t-2.5", ""), {"manifest": "m"}, "line 2: expected a text, a tab and a score"),
    ],
)
def test_beams_that_do_not_fit_their_manifest_are_refused(read, beams, options, message):
    with pytest.raises(InputError, match=message):
        read({"d": beams, "m": MANIFEST}, **options)


def test_pocketsphinx_folder(read):
    files = {"d/u1.hyp": "a hat -30120\na cat -30103\na hat -30138\n", "d/ann/u2.hyp": "(null) -78\n", "d/u3.hyp": ""}
    actual, unit = read(files), 1024 * math.log(1.0001) / 9.5
    assert list(actual["u1"].items()) == [
        (text, pytest.approx(n * unit)) for text, n in [("a cat", -30103), ("a hat", -30120)]
    ]
    assert (list(actual["ann/u2"]), actual["u3"]) == ([""], {})
    assert read({}, "d/u1.hyp") == {"u1": actual["u1"]}


def test_a_folder_of_json_files(read):
    files = {f"d/{key}.json": json.dumps({"alternatives": [{"confidence": 9, "text": "a"}]}) for key in ("u1", "u2")}
    assert read(files) == {"u1": {"a": 9}, "u2": {"a": 9}}


@pytest.mark.parametrize(
    ("files", "words"), [(KALDI, None), (KALDI, "w"), (without(KALDI, "words_text"), "w"), (ESPNET, None)]
)
def test_whole_folders(read, files, words):
    assert read(files | {"w": WORDS}, words=words) == {key: {"hat": -1, "cat": -2} for key in ("u1", "u2")}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (without(KALDI, "2/lmwt.withlm"), "archives.2: has no lm_cost or lmwt.withlm"),
        (without(KALDI, "archives.1"), "archives.1: has no words_text"),
        (KALDI | {"d/num_jobs": "3\n"}, "archives.3: has no words_text"),
        (KALDI | {"d/archives.2/words_text": ""}, "words_text: lacks u2-1, which .*acwt has"),
        (without(KALDI, "words_text"), "its words are numbers.*--words"),
        (without(ESPNET, "output.2"), "output.2: has no 1best_recog"),
        (without(ESPNET, "2/1best"), "output.2: has no 1best_recog"),
        (ESPNET | {"d/logdir/keys.2.scp": "u2 a\nu3 b\n"}, "text: lacks u3, which .*keys.2.scp has"),
        (ESPNET | {"d/logdir/output.2/2best_recog/text": ""}, "text: lacks u2, which .*score has"),
        ({"d/all.hyp": "the cat (u1 -4120)\n"}, "line 1: expected words and a score"),
    ],
)
def test_no_utterance_of_an_unfinished_folder_vanishes(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_kaldi_specifiers_and_tables_for_any_form(read):
    costs = "ark:d/archives.1/acwt", "ark,t:d/archives.1/lmwt.withlm"
    actual = read(KALDI | {"w": WORDS}, "ark,t:d/archives.1/words", costs=costs, words="w")
    assert actual == read('{"u1": [["1", -1], ["2", -2]]}', "j", words="w") == {"u1": {"hat": -1, "cat": -2}}
    assert list(read({}, "d/archives.1/words_text", words="w")["u1"]) == ["hat", "cat"]
    with pytest.raises(OptionError, match="--costs"):
        read({}, "j", costs=costs)


@pytest.mark.parametrize(
    "text",
    [
        "u1\t1\t-10.1\tTHE CAT\nu1\t2\t-10.5\tTHE HAT\n",
        "u1\tTHE CAT\t-10.1\nu1\tTHE HAT\t-10.5\n",
        "u1\t1\tTHE CAT\t-10.1\nu1\t2\tTHE HAT\t-10.5\n",
        "u1-1\t-10.1\tTHE CAT\nu1-2\t-10.5\tTHE HAT\n",
        "id,text,hyp,cost\nu1,A DOG,THE CAT,10.1\nu1,A DOG,THE HAT,10.5\n",
        "id\tam_score\tlm_score\ttext\nu1\t-10.1\t-3\tTHE CAT\nu1\t-10.5\t-4\tTHE HAT\n",
    ],
)
def test_scores_in_any_column_are_scores(read, text):
    assert read(text) == {"u1": {"THE CAT": -10.1, "THE HAT": -10.5}}


@pytest.mark.parametrize("separator", "\t,;")
def test_ranks_alone_are_not_scores(read, separator):
    actual = read("u1,2,the hat\nu1,1,the cat\n".replace(",", separator))
    assert list(actual["u1"].items()) == [("the cat", None), ("the hat", None)]


@pytest.mark.parametrize(
    "text",
    [
        "u1,-10.1,1,the cat\nu1,-10.5,2,the hat\n",
        "u1\t1\t-10.1\t-3.5\tthe cat\nu1\t2\t-10.5\t-3.6\tthe hat\n",
        "u1,-10.1,-3.5,the cat\nu1,-10.5,-3.6,the hat\n",
        "u1 -10.1 -3.5 the cat\nu1 -10.5 -3.6 the hat\n",
        "u1\tann\tthe cat\nu1\tann\tthe hat\n",
        "the cat;-1.5\nthe hat;-2.5\nhello;-0.25\nyellow;-7.5\n",
        "the cat,-1.5,a\nthe hat,-2.5,a\nhello,-0.25,a\nyellow,-7.5,a\n",
        "u1,the cat\nu1,the hat\n",
        "| u1 | the cat |\n| u1 | the hat |\n",
        "the cat sat\nthe cat sad\n",
        "今天天气\n今天天器\n",
        "the cat -30103\nthe hat -30120\n",
        pytest.param(f"u1 {'the cat ' * 500}-1.5\n", id="a long line"),
        "u1 the cat 0.93\nu1 the hat 0.07\n",
        "-2150.3 -12.5 2 the cat\n-2160.1 -13.5 2 the hat\n",
        "NBestList1.0\n(-21503) the cat\n(-21601) the hat\n",
        'u1 {"text": "the cat"}\n',
        "u1 ['the cat', 'the hat']\n",
        "the cat (u1)\nthe hat (u2)\n",
        "the cat (u1 -4120)\n",
        "u1 A 0.10 0.25 the\nu1 A 0.35 0.30 cat\n",
        "1\n00:00:00,000 --> 00:00:02,000\nthe cat\n",
        "start\tend\ttext\n0\t2000\tthe cat\n",
        "u1:\n  - the cat\n  - the hat\n",
        '<?xml version="1.0"?>\n<result>the cat</result>\n',
        "VERSION=1.0\nN=2 L=1\n",
        "u1\n0 1 cat 1.5,4,7_8\n1\n",
    ],
)
def test_other_structured_text_is_not_read_as_ids_and_words(read, text):
    with pytest.raises(InputError, match=r"line \d: .*no known format; lists are read from JSON, tables"):
        read(text)


def test_unusual_words_are_still_words(read):
    text = 'a/1.wav\t"Yes," he said; 7\na/1.wav\t[noise] <unk> -5 degrees\nv=b:2 {laugh} at 3.5\nu3\nu4 (um) 1 2\n'
    assert list(read(text)) == ["a/1.wav", "v=b:2", "u3", "u4"]
    assert read("u1 down to -5\n", format="rnnlm") == {"u1": {"down to -5": None}}


def test_only_json_may_be_one_long_line(read):
    gap = " " * LONGEST_LINE
    assert read(f'{{"u1": {gap}["the cat sat"]}}') == {"u1": {"the cat sat": None}}
    with pytest.raises(InputError, match="line 1: longer than the limit"):
        read(f"u1 {gap}the cat sat")


@pytest.mark.parametrize("limit", ["MAX_LINES", "MAX_CHARACTERS"])
def test_a_file_past_the_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(f"manystream.rescoring.recognised.{limit}", 3)
    with pytest.raises(InputError, match="longer than the limit of 3"):
        read("u a\n" * 4)
