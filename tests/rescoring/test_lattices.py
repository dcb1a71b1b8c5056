import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, grammar_sentences, needs_data, random_model, zipf_sentences

from manystream import InputError, LanguageModel, lm
from manystream.kernels.graph import cpu, reference
from manystream.rescoring import Rescorer, Weights, error_rate, read_lattices, read_transcripts, write_lattices

EXACT = {"beam": math.inf, "history": 99}
NETWORK, BACKWARD = (LanguageModel(random_model(direct=0.001, reverse=reverse), "cpu") for reverse in (False, True))
TRIGRAM, BIGRAM = (lm.estimate_ngram(zipf_sentences(300), order=order) for order in (3, 2))
LETTERS = lm.estimate_ngram(zipf_sentences(300), unit="char", order=4)
TRAINED = lm.train(zipf_sentences(100), unit="char", reverse=True, hidden=8, epochs=1, device="cpu").model
# A search rounds to int16 by default, and over a path of letters that adds up to more than these tests allow.
BACKWARD_LETTERS = LanguageModel(TRAINED._stored(), "cpu", precision="fp32")
WEIGHTS = {"acoustic_scale": 0.7, "graph_scale": 0.4, "word_penalty": -1.0, "oov_penalty": -5.0, "unigram_scale": 0.2}

NODES = """# words on nodes
VERSION=1.0
UTTERANCE=u1 lmscale=2.0 wdpenalty=-1
N=5 L=5
I=0 t=0.0 W=!NULL
I=1 t=0.5 W=it's(2)
I=2 t=0.5 W=\\347\\214\\253
I=3 t=0.7 W=<sil>
I=4 t=0.9 W=</s>
J=0 S=0 E=1 a=-4 l=-1
J=1 S=0 E=2 a=-2 l=-3
J=2 S=1 E=3 a=-1
J=3 S=2 E=3 a=-1
J=4 S=3 E=4 l=-0.5
"""
LINKS = """VERSION=1.0\r
base=10 lmscale=2 wdpenalty=-0.4342945\r
NODES=5 LINKS=5\r
NODE=9 time=0\r\nNODE=5 time=0.5\r\nNODE=7 time=0.6\r\nNODE=8 time=0.8\r\nNODE=1 time=0.9\r
LINK=0 START=9 END=5 WORD="it's" acoustic=-1.737178 language=-0.4342945\r
LINK=1 START=9 END=5 WORD=猫 acoustic=-0.868589 language=-1.302883\r
LINK=2 START=5 END=8 WORD=[noise] acoustic=-0.4342945\r
LINK=3 START=8 END=1 WORD=!SENT_END language=-0.2171472\r
LINK=4 START=9 END=7 WORD=dead\r
"""
KALDI = "u1 \n0\t1\t1\t1.5,4,7_8\n0 1 2 3.5,2,\n1 2 3 0.5,1,9\n2 0.5,0,\n\n"


def read(tmp_path, text, name="u1.slf", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_lattices(tmp_path / name, **options))


def binary(key, states):
    def weight(graph, acoustic, *transitions):
        return struct.pack(f"<ffi{len(transitions)}i", graph, acoustic, len(transitions), *transitions)

    data = (
        key
        + b" "
        + struct.pack("<ii6si16siiQqqq", 2125659606, 6, b"vector", 16, b"compactlattice44", 2, 0, 0, 0, len(states), 0)
    )
    for final, arcs in states:
        data += weight(*final) + struct.pack("<q", len(arcs))
        data += b"".join(
            struct.pack("<ii", word, word) + weight(*costs) + struct.pack("<i", to) for to, word, *costs in arcs
        )
    return data


NEVER = math.inf, math.inf
BINARY = binary(b"u1", [(NEVER, [(1, 1, 1.5, 4, 7, 8), (1, 2, 3.5, 2)]), (NEVER, [(2, 3, 0.5, 1, 9)]), ((0.5, 0), [])])


@pytest.mark.parametrize(
    "text", [NODES, LINKS, KALDI, BINARY, "u1\n0 1 7 1 1.5,4\n0 1 0 2 3.5,2\n1 2 9 3 0.5,1\n2 0.5,0"], ids=range(5)
)
def test_every_format_gives_the_same_paths_and_survives_writing(tmp_path, text):
    (tmp_path / "words").write_text("<eps> 0\nit's 1\n猫 2\n<SIL> 3\n", encoding="utf-8")
    rescorer = Rescorer(weights=Weights(acoustic_scale=0.5))
    (lattice,) = rescorer.rescore_lattices(read(tmp_path, text, words=tmp_path / "words"))
    expected = [("it's", pytest.approx(-5, abs=1e-4)), ("猫", pytest.approx(-6, abs=1e-4))]
    assert (lattice.id, lattice.nbest(9)) == ("u1", expected)
    write_lattices(tmp_path / "out", [lattice], format="slf")
    assert [copy.nbest(9) for copy in read_lattices(tmp_path / "out")] == [expected]


def test_kaldi_output_keeps_numbers_and_alignments(tmp_path):
    (tmp_path / "words").write_text("<eps> 0\nw2 1\nw3 2\n<SIL> 3\n")
    lattices = read(tmp_path, BINARY + binary(b"empty", []), words=tmp_path / "words")
    write_lattices(tmp_path / "out", lattices)
    expected = "u1\n0\t1\t1\t1.5,4,7_8\n0\t1\t2\t3.5,2,\n1\t2\t3\t0.5,1,9\n2\t0.5,0,\n\nempty\n0\t0,0,\n\n"
    assert (tmp_path / "out").read_text() == expected
    rescored = list(Rescorer([NETWORK, BACKWARD]).rescore_lattices(lattices))
    write_lattices(tmp_path / "out.gz", rescored)
    for before, after in zip(rescored, read_lattices(tmp_path / "out.gz", words=tmp_path / "words"), strict=True):
        assert dict(after.nbest(5)) == pytest.approx(dict(before.nbest(5)), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NODES.replace("S=2 E=3", "S=3 E=1"), "line 2: the lattice has a cycle"),
        (NODES.replace("a=-2", "a=nan"), "line 11: .*not a finite number"),
        (NODES.replace("E=4", "E=77"), "line 2: .*node 77"),
        (NODES[: NODES.index("J=4")], "line 2: .*4 links, and its header says 5"),
        (NODES.replace("S=0 E=2", "E=2"), "line 11: .*no field 'S'"),
        (NODES + NODES, "line 16: the id u1 is also at .*line 2"),
        (KALDI.replace("1 2 3", "1 0 3"), "line 1: the lattice has a cycle"),
        (KALDI.replace("2 0.5,0,\n", ""), "line 1: no path leads"),
        (KALDI.replace("3.5", "nan"), "line 3: .*not a number"),
        (KALDI + KALDI, "line 7: the id u1 is also at .*line 1"),
        ("u1 some words\n", "line 1: not a Kaldi or HTK lattice"),
        (BINARY[:-9], "lattice u1: .*cut short"),
        ("\n", "holds no lattice"),
        (NODES[: NODES.index("I=0")] + NODES[NODES.index("J=0") :], "line 2: .*neither nodes nor links with words"),
    ],
    ids=range(14),
)
def test_bad_lattices_are_named_with_their_line(tmp_path, text, message):
    (tmp_path / "words").write_text("a 1\nb 2\nc 3\n")
    with pytest.raises(InputError, match=f"u1.slf[,:] {message}"):
        read(tmp_path, text, words=tmp_path / "words")


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6), st.floats(-5, 5)), min_size=1, max_size=9))
def test_graph_sweeps_match_the_reference(arcs):
    sources, targets, scores = map(np.array, zip(*sorted(arcs, key=lambda arc: arc[1]), strict=True))
    np.testing.assert_array_equal(cpu.levels(sources, targets, 7), reference.levels(sources, targets, 7))
    np.testing.assert_array_equal(*(module.best_scores(sources, targets, scores, 7, 0) for module in (cpu, reference)))


def random_lattices(tmp_path, count, nodes=7, extra=9):
    """Lattices with empty arcs, unknown words, dead ends and two final states, and every path of each."""
    random, text, lists = np.random.default_rng(0), "", {}
    for index in range(count):
        ends = [(node, node + 1) for node in range(nodes)] + [
            sorted(random.choice(nodes + 2, 2, replace=False)) for _ in range(extra)
        ]
        arcs = [
            (a, b, random.choice(["w2", "w3", "w4", "w12", "zebra", "<eps>"]), *random.random(2).round(3) * 3)
            for a, b in ends
        ]
        finals = {nodes: 0.0, nodes - 1: 1.5}
        text += f"u{index}\n" + "".join(f"{a} {b} {word} {graph},{acoustic},\n" for a, b, word, graph, acoustic in arcs)
        text += "".join(f"{node} {cost},0,\n" for node, cost in finals.items()) + "\n"

        def paths(node, words, graph, acoustic, arcs=arcs, finals=finals):
            if node in finals:
                yield " ".join(word for word in words if word != "<eps>"), -acoustic, -graph - finals[node]
            for a, b, word, *costs in arcs:
                if a == node:
                    yield from paths(b, [*words, word], graph + costs[0], acoustic + costs[1])

        lists[f"u{index}"] = list(paths(0, [], 0, 0))
    return read(tmp_path, text), lists


@pytest.mark.parametrize(
    ("models", "old_lm", "limits"),
    [
        ([], None, {}),
        ([NETWORK], None, EXACT),
        ([NETWORK, TRIGRAM, BACKWARD, LETTERS], BIGRAM, EXACT),
        ([BACKWARD_LETTERS], None, EXACT),
        ([TRIGRAM], BIGRAM, {"beam": math.inf, "history": 2}),  # two words are all that a trigram sees
    ],
    ids=["no model", "network", "four models", "letters from right to left", "merged histories"],
)
def test_without_pruning_the_best_paths_are_those_of_scoring_every_path(tmp_path, models, old_lm, limits):
    (lattices, lists), rescorer = (
        random_lattices(tmp_path, 40),
        Rescorer(models, old_lm=old_lm, weights=Weights(**WEIGHTS)),
    )
    everything = rescorer.rescore({key: list(paths) for key, paths in lists.items()})
    for lattice in rescorer.rescore_lattices(lattices, **limits):
        expected = {}
        for text, score in zip(everything[lattice.id], everything.scores(lattice.id), strict=True):
            expected.setdefault(text, score)
        assert lattice.best() == everything[lattice.id][0]
        assert dict(lattice.nbest(10_000)) == pytest.approx(expected, abs=1e-4)
        assert [score for _, score in lattice.nbest(5)] == pytest.approx(list(expected.values())[:5], abs=1e-4)


def test_taking_out_the_model_that_is_put_in_changes_nothing(tmp_path):
    lattices, _ = random_lattices(tmp_path, 20)
    for before, after in zip(lattices, Rescorer(TRIGRAM, old_lm=TRIGRAM).rescore_lattices(lattices), strict=True):
        assert dict(after.nbest(1)) == pytest.approx(dict(before.nbest(1)), abs=1e-4)


def test_pruning_mostly_keeps_the_best_path_and_the_cap_always_holds(tmp_path):
    (lattices, _), rescorer = (
        random_lattices(tmp_path, 20, nodes=12, extra=40),
        Rescorer(NETWORK, weights=Weights(**WEIGHTS)),
    )
    exact, usual = (list(rescorer.rescore_lattices(lattices, **limits)) for limits in (EXACT, {"beam": 4}))
    assert sum(a.best() == b.best() for a, b in zip(exact, usual, strict=True)) >= 19
    assert not any(lattice.tightened for lattice in exact + usual)
    assert sum(len(lattice._arcs) for lattice in usual) < sum(len(lattice._arcs) for lattice in exact) / 20
    for cap in (300, 30):
        capped = list(rescorer.rescore_lattices(lattices, **EXACT, max_arcs=cap))
        assert all(lattice.tightened and len(lattice._arcs) <= cap and lattice.nbest(1) for lattice in capped)


def test_tuning_on_lattices(tmp_path):
    random, model, text = np.random.default_rng(0), lm.estimate_ngram(grammar_sentences(500), order=5), ""
    references = {f"u{index}": line for index, line in enumerate(grammar_sentences(60, seed=1))}
    for key, line in references.items():
        text += f"{key}\n"
        for node, said in enumerate(line.split()):
            for word in [said, *random.choice(model.words[1:], 3)]:
                text += f"{node} {node + 1} {word} 0,{300 * ((word != said) + random.normal(0, 0.6)):.1f},\n"
        text += "5\n\n"
    lattices, rescorer = read(tmp_path, text), Rescorer(model)
    tuning = rescorer.tune_lattices(lattices, references)
    assert tuning.after.error_rate < tuning.before.error_rate / 2
    tuned = error_rate(references, {item.id: item.best() for item in rescorer.rescore_lattices(lattices)})
    assert tuned.error_rate <= tuning.after.error_rate  # which is of held-out lattices


@needs_data
def test_best_paths_are_kaldis():
    folder = DATA / "kaldi-lattices"
    expected, rescorer = (
        read_transcripts(folder / "best-path.txt"),
        Rescorer(weights=Weights(acoustic_scale=1 / 17, word_penalty=1)),
    )
    lattices = list(rescorer.rescore_lattices(read_lattices(folder / "lat.1.gz", words=folder / "words.txt")))
    assert len(lattices) == len(expected) == 1000
    for lattice in lattices:
        paths = dict(lattice.nbest(3))
        assert paths[expected[lattice.id]] == pytest.approx(paths[lattice.best()], abs=1e-4)
    rate = error_rate(read_transcripts(folder / "reference.txt"), expected)
    assert rate.error_rate == pytest.approx(0.1528, abs=5e-5)
