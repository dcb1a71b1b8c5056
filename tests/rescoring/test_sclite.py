"""Alternations, optional words and sentence marks, against brute force and against sclite itself."""

import random
import re
import shutil
import subprocess

import pytest
from damage import ROUNDS

from manystream.kernels.alignment import SUBSTITUTION, cpu, reference
from manystream.rescoring import error_rate, read_transcripts
from manystream.rescoring.sclite import _NetworkBuilder


def marked_text(rng, max_words, alternations=0.25):
    """Few distinct words, so that many alignments tie."""
    parts = []
    for _ in range(rng.randint(1, max_words)):
        word, draw = rng.choice("a b c d B".split()), rng.random()  # noqa: SIM905
        if draw < alternations:
            choices = [marked_text(rng, 2, alternations / 3) for _ in range(rng.randint(1, 2))]
            choices.insert(rng.randint(0, len(choices)), rng.choice(["@", word]))
            word = "{ " + " / ".join(choices) + " }"
        elif draw > 0.85:
            word = f"({word})"
        parts.append(word)
    return " ".join(parts)


def test_the_kernel_finds_the_cheapest_of_all_paths():
    rng = random.Random(0)
    for _ in range(150):
        numbers = {}
        first, second = (
            _NetworkBuilder(marked_text(rng, 4, share), str.split).network(numbers) for share in (0.3, 0.1)
        )
        cost = sum(
            SUBSTITUTION * (first.words[a] != second.words[b])
            if a and b
            else first.skip_costs[a] + second.skip_costs[b]
            for a, b in cpu.align(first, second)
        )
        assert cost == pytest.approx(reference.least_cost(first, second), abs=1e-4)


def test_costs_and_optional_words_are_sclites():
    rate = error_rate(["a b c d e", "I am a (farmer)"], ["d e x y z", "i am a"], sclite=True)
    assert (rate.length, rate.substitutions, rate.deletions, rate.insertions) == (9, 0, 3, 3)


@pytest.mark.skipif(not shutil.which("sctk"), reason="NIST's sclite is not installed; Debian's package is sctk")
def test_counts_are_sclites(tmp_path):
    rng, count = random.Random(1), 30 * ROUNDS
    for name, alternations in (("ref", 0.25), ("hyp", 0.03)):
        texts = [marked_text(rng, 9, alternations) for _ in range(count)]
        (tmp_path / name).write_text("".join(f"{text} (s_{number})\n" for number, text in enumerate(texts)))
        # sclite would count sentence marks as words, so only our copy has them.
        marked = (rng.choice(["{}", "<s> {} </s>"]).format(text) for text in texts)
        (tmp_path / f"marked-{name}").write_text(
            "".join(f"{text} (s_{number})\n" for number, text in enumerate(marked))
        )
    command = "sctk sclite -r ref trn -h hyp trn -i spu_id -D -o pra stdout"
    report = subprocess.check_output(command.split(), cwd=tmp_path, text=True)
    rows = re.findall(r"id: \((\S+)\)\nScores: \(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", report)
    assert len(rows) == count
    references, hypotheses = (read_transcripts(tmp_path / f"marked-{name}") for name in ("ref", "hyp"))
    for key, *counts in rows:
        # The second utterance keeps the length above 0.
        rate = error_rate([references[key], "x"], [hypotheses[key], "x"], sclite=True)
        correct = rate.length - 1 - rate.substitutions - rate.deletions
        ours = [correct, rate.substitutions, rate.deletions, rate.insertions]
        assert ours == list(map(int, counts)), (references[key], hypotheses[key])
