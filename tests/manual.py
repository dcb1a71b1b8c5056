"""Follow a page of the manual as a reader would, in a folder that holds small files of the names it uses."""

import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from drawing import idx, picture, samples
from PIL import Image
from speaking import RATE, SPANS, encode, recording, write_words
from speaking import word as spoken_word
from support import ENVIRONMENT, ROOT, grammar_sentences
from tagging import TEMPLATE, columns_text, corpus, news_lines

from manystream import crf, lm

DOCS = ROOT / "docs"
# A page is named by its path under docs/, as in "ngrams" and "benchmarks/ngrams".
PAGES = {path.relative_to(DOCS).with_suffix("").as_posix(): path for path in sorted(DOCS.rglob("*.md"))}
PAGES["README"] = ROOT / "README.md"
# These install software, run the tests or benchmarks, or need a cluster or a recogniser.
NOT_RUN = ("make ", "pip install ", "python benchmarks/", "python examples/", "sbin/", "spark-submit ")
# The functions below that write the files for each page's examples.
NEEDS = {
    "README": "recogniser_output raw_text pictures spoken_words audio speech tables baskets",
    "crf": "columns",
    "crf-peers": "columns",
    "crf-text": "raw_text",
    "dbn": "pictures",
    "decoding": "posteriors",
    "export": "language_models",
    "hmm": "readings spoken_words",
    "itemsets": "baskets",
    "ngrams": "texts",
    "python": "texts",
    "reading": "pictures",
    "recognisers": "recogniser_output",
    "rescoring": "recogniser_output",
    "rnnlm": "language_models",
    "scoring": "language_models",
    "speed": "texts columns",
    "svm": "tables sparse_rows",
    "text": "texts",
    "training": "texts",
    "transcribe": "speech",
    "vad": "audio",
    "wer": "recogniser_output",
}
# Replacements that make the examples quick.
SMALLER = {
    "-direct 100": "-direct 1",
    "--minutes 5": "--minutes 0",
    "manystream transcribe": "manystream transcribe --asr openai/whisper-tiny",
    "Transcriber(text": "Transcriber(asr='openai/whisper-tiny', text",
}


def blocks(page):
    """Return the language and text of each shell or Python block on a page."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.MULTILINE | re.DOTALL)


def pages_without_spark():
    """Return the pages that have examples, and need no cluster."""
    return [page for page in PAGES if page != "spark" and blocks(page)]


def commands(text):
    """Return the commands of a shell block, with continued lines joined."""
    return [line for line in text.replace("\\\n", " ").splitlines() if line]


def run_command(command):
    """Run a shell command, and check that it succeeds and that no file that it names as an output is empty."""
    environment = ENVIRONMENT | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    finished = subprocess.run(command, shell=True, capture_output=True, text=True, env=environment, timeout=300)
    assert finished.returncode == 0, f"{command}\n{finished.stderr}"
    for output in re.findall(r" (?:-o|--plot|--trace|--cut|>) ([\w.-]+)(?!\S)", command):
        assert Path(output).stat().st_size, command


def examples(page, changes=()):
    """Yield the language and text of each Python block, and of each shell command that can be run here."""
    for language, text in blocks(page):
        for old, new in dict(changes).items():
            text = text.replace(old, new)
        if language == "python":
            yield language, text
        else:
            yield from ((language, command) for command in commands(text) if not command.startswith(NOT_RUN))


def follow(page, names=(), changes=()):
    """Run a page's examples in the current folder.

    `names` are the variables that the page takes as given. `changes` maps text in the examples to its replacement.
    """
    names = dict(names)
    for language, text in examples(page, changes):
        if language == "python":
            exec(compile(text, f"an example in {page}.md", "exec"), names)
        else:
            run_command(text)


def prepare(page):
    """Write the files that a page uses into the current folder, and return the variables that it takes as given."""
    names = {}
    for need in NEEDS.get(page, "").split():
        names |= globals()[need]() or {}
    return names


def write(name, lines):
    """Write lines to a file, creating its folder."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


# Each function below writes the files that some pages use, and returns any variables that they take as given.


def texts():
    for seed, name in enumerate(["train", "text", "valid", "test", "held-out"]):
        write(f"{name}.txt", grammar_sentences(300 if seed < 2 else 30, seed))


def language_models():
    texts()
    lm.train("train.txt", "my.model", hidden=16, epochs=2, device="cpu")
    five = lm.estimate_ngram("train.txt", "five.arpa.gz", order=5)
    scored_sentences = five.score_words(grammar_sentences(30, 3))
    write("ngram.txt", (str(10**score) for sentence in scored_sentences for _, score in sentence))
    write("lists.txt", (f"{number // 3} {line}" for number, line in enumerate(grammar_sentences(9))))


def write_lattices(part, references, vocabulary):
    """Write each utterance's lattice in HTK's format, and return the lines of a Kaldi archive of them all."""
    archive = []
    for key, words in references.items():
        arcs = [(start, word, 1) for start, word in enumerate(words)]
        arcs.append((4, "sad", 0))
        nodes = [f"I={node}" for node in range(6)]
        links = []
        archive.append(key)
        for number, (start, word, cost) in enumerate(arcs):
            links.append(f"J={number} S={start} E={start + 1} W={word} a={-cost}")
            archive.append(f"{start} {start + 1} {vocabulary.index(word) + 1} 0,{cost},")
        archive += ["5", ""]
        write(f"{part}-decoded/{key}.slf", ["N=6 L=6", *nodes, *links])
    return archive


def recogniser_output():
    """Write the lists, lattices and transcripts of a recogniser that prefers a wrong verb in each utterance."""
    texts()
    vocabulary = sorted({"sad", *" ".join(grammar_sentences(300)).split()})
    write("words.txt", (f"{word} {number}" for number, word in enumerate(["<eps>", *vocabulary])))
    lm.estimate_ngram("text.txt", "first.arpa", order=2)
    for seed, part in enumerate(("dev", "test")):
        references = {f"u{number}": line.split() for number, line in enumerate(grammar_sentences(8, seed))}
        first_choices = {key: [*words[:-1], "sad"] for key, words in references.items()}
        for name, transcripts in {f"{part}.ref": references, "ref.txt": references, "first.txt": first_choices}.items():
            write(name, (" ".join([key, *words]) for key, words in transcripts.items()))
        write(f"{part}-decoded/first.txt", Path("first.txt").read_text().splitlines())
        hypotheses = []
        for key in references:
            hypotheses.append({"id": key, "text": " ".join(first_choices[key]), "score": 0})
            hypotheses.append({"id": key, "text": " ".join(references[key]), "score": -1})
        write(f"{part}.jsonl", map(json.dumps, hypotheses))
        archive = write_lattices(part, references, vocabulary)
    Path("exp/decode").mkdir(parents=True, exist_ok=True)
    Path("exp/decode/lat.1.gz").write_bytes(gzip.compress("\n".join([*archive, ""]).encode()))


def columns():
    for seed, name in enumerate(["train", "test", "new"]):
        Path(f"{name}.txt").write_text(columns_text(*corpus(40, seed)), "utf-8")
    write("template", TEMPLATE)
    crf.train("train.txt", "my.crf", template="template", max_iterations=5)


def raw_text():
    write("corpus.txt", news_lines(30))
    write("raw.txt", ["学生在北京研究云计算。"])
    write("terms.txt", ["云计算 5 n"])


def spoken_words():
    write_words(Path("words"), takes=3)
    samples = np.concatenate([np.pad(spoken_word(name, 9), RATE // 3) for name in ("up", "left")])
    soundfile.write("order.wav", samples, RATE)
    return {"samples": samples}


def pictures():
    images, labels = samples(100)
    for part in ("train", "t10k"):
        Path(f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        Path(f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(np.arange(100) % 5)))
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        for folder in (Path("pictures", label), Path("test", label)):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
    write("mine.csv", (f"pictures/{label}/{number}.png,{number % 5}" for number, label in enumerate(labels[:15])))
    for name, text in {"photo.jpg": "X", "scan.png": "T", "postcode.png": "LO"}.items():
        picture(text, (260, 150)).save(name)
    x = np.pad(images[:30], ((0, 0), (4, 4), (4, 4))).reshape(30, -1) / 255
    return {"X": x, "y": labels[:30], "X_test": x}


def readings():
    x = np.random.default_rng(0).normal(np.arange(240)[:, None] % 60 // 10, 0.3, (240, 2))
    takes = {f"takes/{number}": take for number, take in enumerate(np.split(x, 4))}
    for name, rows in {"readings": x, **takes}.items():
        write(f"{name}.csv", ["level,flow", *(f"{a},{b}" for a, b in rows)])
    return {"X": x, "lengths": [60] * 4}


def audio():
    Path("recordings").mkdir()
    for seed, name in enumerate(["talk.mp3", "talk.wav", "talk.flac", "recordings/a.wav", "recordings/b.wav"]):
        soundfile.write(name, recording(seed=seed), RATE)
    for name in "ab":
        write(f"recordings/{name}.txt", (f"{start}\t{end}\tspeech" for start, end in SPANS))
    return {"microphone": np.split(recording().repeat(3), 50)}


def speech():
    """Write the first words of the demo's recording, with their transcript."""
    samples, rate = soundfile.read(ROOT / "src/manystream/transcription/demo.ogg", dtype="float32")
    samples = samples[: 2 * rate]
    said = "a tuple is an immutable sequence"
    encode("talk.m4a", samples, "aac", "ipod", rate)
    Path("recordings").mkdir(exist_ok=True)
    soundfile.write("recordings/a.wav", samples, rate)
    write("notes.txt", [said, *grammar_sentences(300)])
    write("names.txt", ["tuple"])
    write("talk.ref", [said])
    write("recordings.ref", [f"a {said}"])


def posteriors():
    language_models()
    labels = ["<pad>", *"|ACEHST"]
    Path("vocab.json").write_text(json.dumps({label: number for number, label in enumerate(labels)}))
    logits = 6 * np.eye(len(labels))[[labels.index(label) for label in "THE|CAT|SAT"]].repeat(3, axis=0)
    np.savez("posteriors.npz", u1=logits)
    return {"labels": labels, "logits": logits}


def tables():
    y = np.arange(60) % 2
    x = np.random.default_rng(0).normal(2 * y[:, None], 1, (60, 2))
    for part in ("train", "test"):
        write(f"{part}.csv", ["a,b,label", *(f"{a},{b},{label}" for (a, b), label in zip(x, y, strict=True))])
    return {"X": x, "y": y, "X_test": x}


def sparse_rows():
    x, y, _ = tables().values()
    for part in ("train", "test"):
        write(f"{part}.txt", (f"{label} 1:{a} 2:{b}" for (a, b), label in zip(x, y, strict=True)))


def baskets():
    import pandas as pd

    write("baskets.csv", ["tea,milk", "tea,milk,bread", "bread,jam"] * 60)
    return {"one_hot": pd.DataFrame({"tea": [True, False, False], "milk": [True, False, False]})}
