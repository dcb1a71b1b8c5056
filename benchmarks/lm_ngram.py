"""On the Penn Treebank: the 5-gram against KenLM, and what mixing, direct features and dynamic evaluation add.

Run lm_default.py and lm_peers.py first: this uses their models.
"""

import shlex
from importlib.util import find_spec
from pathlib import Path

from common import ELMAN_FLAGS, PLAIN_NETWORK, Treebank, find_peer, manystream, median_run, parser, run, save

ROUNDS, DIRECT_FLAGS = 5, "--direct 100 --direct-order 4"


def estimation(ptb: Treebank, work: Path) -> None:
    """lmplz refuses <unk> in its text, so both programs get the corpus with that word renamed."""
    train, test, ours, theirs = (work / name for name in ("renamed.train", "renamed.test", "five.arpa", "lmplz.arpa"))
    for source, target in ((ptb.train, train), (ptb.test, test)):
        target.write_text(source.read_text().replace("<unk>", "UNKNOWN"))
    programs = {"`lm ngram --order 5`": (ours, lambda: manystream("lm", "ngram", train, "--order", 5, "-o", ours))}
    manystream("lm", "ngram", test, "-o", ours)  # compiles kernels
    if lmplz := find_peer("lmplz"):
        flags = "-o 5 -S 200M"  # its default claims 80% of the memory, and is slower for it
        programs[f"`lmplz {flags}`"] = (
            theirs,
            lambda: run(lmplz, *shlex.split(flags), "--text", train, "--arpa", theirs),
        )
    rounds, rows = [{name: program() for name, (_, program) in programs.items()} for _ in range(ROUNDS)], []
    for name, (path, _) in programs.items():
        done, perplexity = (
            median_run([runs[name] for runs in rounds]),
            manystream("lm", "eval", path, test, "--json").json["perplexity"],
        )
        figures = {"seconds": done.seconds, "CPU seconds": done.cpu_seconds, "peak MB": done.megabytes}
        rows.append({"program": name} | figures | {"test perplexity": f"{perplexity:.2f}"})
    extras = {}
    if find_spec("kenlm"):
        import kenlm

        from manystream import lm

        peer, lines = kenlm.Model(str(ours)), [*test.read_text().splitlines(), "an unheard-of word"]
        extras["largest log10 distance from kenlm, by word"] = max(
            abs(score + 4 * is_unknown - wanted)  # we give an unknown word a 10,000th of <unk>
            for line, pairs in zip(lines, lm.load(ours).score_words(lines, normalize=False), strict=True)
            for (_, score), (wanted, _, is_unknown) in zip(pairs, peer.full_scores(line), strict=True)
        )
    save("lm_ngram", rows, **extras)


def additions(ptb: Treebank, work: Path) -> None:
    five = work / "ptb.arpa"
    lstm = work / "lstm.model"
    rows = []
    if not lstm.exists():
        ptb.fit(lstm, PLAIN_NETWORK)
    manystream("lm", "ngram", ptb.train, "--order", 5, "-o", five)
    if not (work / "direct.model").exists():
        ptb.fit(work / "direct.model", f"{ELMAN_FLAGS} {DIRECT_FLAGS}")
    mixed = "--ngram", five, "--tune", ptb.valid
    for name, model, flags in [
        ("5-gram", five, ()),
        ("Elman 200", work / "elman.model", ()),
        (f"Elman 200, `{DIRECT_FLAGS}`", work / "direct.model", ()),
        ("LSTM 256", lstm, ()),
        ("LSTM 256 + 5-gram", lstm, mixed),
        ("LSTM 256, `--dynamic`", lstm, ("--dynamic",)),
        ("LSTM 256 + 5-gram, `--dynamic`", lstm, (*mixed, "--dynamic")),
    ]:
        found = manystream("lm", "eval", model, ptb.test, *flags, "--json").json
        rows.append({"model": name, "test perplexity": found["perplexity"], "words/s": found["words_per_second"]})
    save("lm_additions", rows)


if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    treebank = Treebank(options.data, options.work)
    estimation(treebank, options.work)
    additions(treebank, options.work)
