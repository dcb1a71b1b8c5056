"""The files that `wer` reads, and how it pairs their utterances."""

import json
import signal
import subprocess

import pytest
import typer
from damage import assert_survives_damage
from support import COMMAND, ENVIRONMENT
from typer.testing import CliRunner

from manystream import InputError
from manystream.cli import wer as command
from manystream.rescoring import error_rate, read_transcripts
from manystream.rescoring.pairing import pair_transcripts
from manystream.rescoring.transcripts import read_transcript

CTM = ";; a comment\nt1 1 0.50 0.20 the 0.9\nt1 1 0.10 0.30 open 1.00\nt1 1 0.80 0.40 drawer 0.7\n"
ALTERNATIVES = "t1 1 0.1 0.3 open\nt1 1 * * <ALT_BEGIN>\nt1 1 0.5 0.2 a\nt1 1 * * <ALT>\nt1 1 0.5 0.2 the\n"
ALTERNATIVES += "t1 1 * * <ALT_END>\nt1 1 0.8 0.4 door\n"
SRT = "1\n00:00:00,000 --> 00:00:01,000\n<i>open</i> the\n\n2\n00:00:01,000 --> 00:00:02,000\ndrawer\n"
VTT = "WEBVTT\n\n00:00.000 --> 00:01.000\nopen the\n\n00:01.000 --> 00:02.000\ndrawer\n"
WHISPER = json.dumps(
    {"text": " open the drawer", "segments": [{"id": 0, "text": " open the drawer"}], "language": "en"}
)
MANIFEST = json.dumps({"audio_filepath": "a/u1.wav", "text": "open the door", "pred_text": "open the drawer"})
ICEFALL = "u1:\tref=['open', 'the', 'door']\nu1:\thyp=['open', 'the', 'drawer']\n"

app = typer.Typer()  # building every command takes longer than these tests
app.command()(command.wer)


def wer(tmp_path, reference, hypothesis, *flags):
    for name, text in (("ref", reference), ("hyp", hypothesis)):
        (tmp_path / name).write_bytes(text.encode())
    arguments = [str(tmp_path / "ref"), str(tmp_path / "hyp"), "--json", *flags]
    report = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    return report["substitutions"] + report["deletions"] + report["insertions"], report["length"]


@pytest.mark.parametrize(
    ("reference", "hypothesis", "errors", "length"),
    [
        ("we { um / uh / @ } left (a1)", "we uh left (a1)", 0, 3),
        ("we {um/uh} (have) left (a1)", "We um left (a1)", 0, 4),
        ("<s> open the door </s> (a1)", "open the door (a1)", 0, 3),
        (";; note\nopen the door (A1)\n(a2)", "open the door (a1)\n(A2)", 0, 3),
        ("open the door (a1)", "open the drawer (a1 -4120)", 1, 3),
        ("talk1 thank you all (applause)", "talk1 thank you all (applause)", 0, 4),
        ("talk1 thank you all (applause)", "talk1 thank you all", 1, 4),
        ("\ufeffu1\topen the door\r\n\r\nu2\r\n", "u2\nu1 open the drawer", 1, 3),
        ("id\ttext\nu1\topen the door", "u1 open the drawer", 1, 3),
        ("My test set\n# checked\nu1 open the door\nu2 so", "u1 open the drawer\nu2 so", 1, 4),
        ("u1 open the door", "u1", 3, 3),
        ("u1 open the door", "", 3, 3),
        ("a row level locks", "a Row-level locks", 0, 3),
        ("a 안녕하세요 여러분\nb 美 대통령", "a 안녕하세오 여러분\nb 美 대통령", 1, 4),
        ("intro open the door\noutro shut it", "outro shut it\nintro open the drawer", 1, 5),
        ("ann open the door\nbob shut it\ncy so", "bob shut it\ncy so\ndan well", 3, 6),
        ("Ann open the door.\nBob shut it.", "Bob shut it.\nAnn open the drawer.", 1, 5),
        ("u1 1 2 3 4.", "u1 1 2 3 5.", 1, 4),
        ("intro OPEN THE DOOR", "intro OPEN THE DRAWER", 1, 3),
        ("the door\nthe end\nso long\n", "the drawer\n\nso long\n", 3, 6),
        ("the door\n\nthe end\n\n\n", "the drawer\nthe end", 1, 4),
        ("open the door\nshut it", "often the door\nshut it", 1, 5),
        ("Open the door.", "Open the drawer.", 1, 3),
        ("open the door", "Open the drawer.", 1, 3),
        ("Open the door.\nShut it.", "Open the drawer. Shut it.", 1, 5),
        ("我有3个苹果\n你好", "我有3个平果\n你好", 1, 8),
        ("t1 open the door", CTM, 1, 3),
        (ALTERNATIVES, CTM, 1, 3),
        ("r-A yes\nr-B no", "r A 0.1 0.2 yes\nr B 0.1 0.2 know", 1, 2),
        ("open the\ndoor", SRT, 1, 3),
        ("talk1 open the door", VTT, 1, 3),
        ("1984 open the drawer", VTT, 1, 4),
        (SRT, VTT, 0, 3),
        ("open the door", WHISPER, 1, 3),
        (MANIFEST, MANIFEST, 1, 3),
        (ICEFALL, ICEFALL, 1, 3),
    ],
)
def test_files_are_paired_with_no_flags(tmp_path, reference, hypothesis, errors, length):
    assert wer(tmp_path, reference, hypothesis) == (errors, length)


def test_braces_are_letters_without_sclites_rules(tmp_path):
    """Buckwalter's spelling of Arabic uses them so."""
    assert wer(tmp_path, "qAl ra}iys Alywm (u1)", "qAl ra}iys Aly (u1)", "--no-sclite") == (1, 3)


def test_a_first_word_that_may_be_an_id_needs_a_flag(tmp_path):
    with pytest.raises(InputError, match="'open' is an id or the first word; add --ids or --no-ids"):
        wer(tmp_path, "open the door", "open the drawer")
    assert wer(tmp_path, "open the door", "open the drawer", "--no-ids") == (1, 3)
    assert wer(tmp_path, "open the door", "open the drawer", "--ids") == (1, 2)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "message"),
    [
        ("u1 a\n\nu1 b\n", "u1 a", "line 3: the id u1 is also on line 1"),
        ("a b (u1)\nc (u1)\n", "a (u1)", "line 2: the id u1 is also on line 1"),
        ("a b (u1)\nc (u2)\nd\n", "a (u1)", "line 3: lacks the id"),
        ("a { b / c (u1)", "a (u1)", "reference u1: .* braces do not pair up.* --no-sclite"),
        ("the door\nthe end\nthe rest", "the door\nthe end", "has 3 lines and .* has 2"),
        ("u1 the door\nu2 the end", "the door\nthe end", "hyp: its lines do not start with the ids .* 'u1'"),
        ("open the door\nshut it\nso long", "open the door\n\nso long", "'open' is an id or the first word"),
        ("i went home", "i want home", "'i' is an id or the first word"),
        ("open the door\nshut it\nso long", "shut it\nso long", "'open' is an id or the first word"),
        ("the door (u1)\nthe end (u2)", "the door\nthe end", "do not start with the ids"),
        ("u1 the door\nu2 the end", SRT, "no id is in both"),
        ("t1 A spk 0.10 2.03 open the door", CTM, "looks like STM"),
        ("u1,open the door\nu2,shut it", "u1,open the door\nu2,shut it", "looks like a table"),
        ("open the door", "start\tend\ttext\n0\t1000\topen the door", "looks like a table"),
        ("open the door", "[00:00.000 --> 00:02.000]  open the door", "looks like a log"),
        ("open the door", 'File type = "ooTextFile"\nObject class = "TextGrid"\nxmin = 0', "looks like a TextGrid"),
    ],
)
def test_anything_else_is_refused(tmp_path, reference, hypothesis, message):
    with pytest.raises(InputError, match=message):
        wer(tmp_path, reference, hypothesis)


def test_a_folder_holds_a_recording_in_each_file(tmp_path):
    (tmp_path / "one.txt").write_text("open the\ndoor\n")
    (tmp_path / "two.txt").write_text("shut it")
    assert read_transcripts(tmp_path) == {"one": "open the door", "two": "shut it"}


@pytest.mark.parametrize(
    "text",
    ["u1 open the door\nu2 shut it\n", "we { um / @ } (have) left (a1)\nso (a2)\n", "A b.\nA c.\n", ALTERNATIVES, SRT],
    ids=["ids", "trn", "lines", "ctm", "srt"],
)
def test_damaged_files(tmp_path, text):
    def count(path):
        damaged = read_transcript(path, "utf-8", "reference")
        assert error_rate(*pair_transcripts(damaged, whole)).length > 0
        assert error_rate(*pair_transcripts(whole, damaged)).length > 0

    (path := tmp_path / "transcripts").write_text(text)
    whole = read_transcript(path, "utf-8", "reference")
    assert_survives_damage(path, count)


def test_ctrl_c_stops_a_long_alignment(tmp_path):
    """The hypotheses come through a pipe, so the signal is sent once the command is at work."""
    (tmp_path / "ref").write_text("u1" + " a b" * 500_000)
    command = [*COMMAND, "wer", str(tmp_path / "ref"), "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=ENVIRONMENT) as process:
        process.stdin.write(b"u1" + b" c d" * 500_000)
        process.stdin.close()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
