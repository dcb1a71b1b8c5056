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
from speaking import RATE, SPANS, encode, recording
from support import ENVIRONMENT, ROOT, grammar_sentences
from tagging import TEMPLATE, columns_text, corpus

from manystream import crf, lm

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These install software, run the tests or benchmarks, or need a cluster or a recogniser.
NOT_RUN = ("make ", "pip install ", "python benchmarks/", "python examples/", "sbin/", "spark-submit ")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    return [line for line in text.replace("\\\n", " ").splitlines() if line]


def follow(page, names=(), changes=()):
    """In the current folder. `names` are the variables that the page takes as given."""
    environment = ENVIRONMENT | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    names = dict(names)
    for language, text in blocks(page):
        for old, new in dict(changes).items():
            text = text.replace(old, new)
        if language == "python":
            exec(compile(text, f"an example in {page}.md", "exec"), names)
        for line in commands(text) if language == "sh" else ():
            if not line.startswith(NOT_RUN):
                done = subprocess.run(line, shell=True, capture_output=True, text=True, env=environment, timeout=300)
                assert done.returncode == 0, f"{line}\n{done.stderr}"
                for output in re.findall(r" (?:-o|--plot|--trace|--cut|>) ([\w.-]+)(?!\S)", line):
                    assert Path(output).stat().st_size, line


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def texts():
    for seed, name in enumerate(["train", "text", "valid", "test", "held-out"]):
        write(f"{name}.txt", grammar_sentences(300 if seed < 2 else 30, seed))


def language_models():
    texts()
    lm.train("train.txt", "my.model", hidden=16, epochs=2, device="cpu")
    five = lm.estimate_ngram("train.txt", "five.arpa.gz", order=5)
    write("ngram.txt", (str(10**score) for own in five.score_words(grammar_sentences(30, 3)) for _, score in own))
    write("lists.txt", (f"{number // 3} {line}" for number, line in enumerate(grammar_sentences(9))))


def recogniser_output():
    """The recogniser prefers a wrong verb in each utterance."""
    texts()
    words = sorted({"sad", *" ".join(grammar_sentences(300)).split()})
    write("words.txt", (f"{word} {number}" for number, word in enumerate(["<eps>", *words])))
    lm.estimate_ngram("text.txt", "first.arpa", order=2)
    for seed, part in enumerate(("dev", "test")):
        said = {f"u{number}": line.split() for number, line in enumerate(grammar_sentences(8, seed))}
        heard = {key: [*own[:-1], "sad"] for key, own in said.items()}
        for name, spoken in {f"{part}.ref": said, "ref.txt": said, "first.txt": heard}.items():
            write(name, (" ".join([key, *own]) for key, own in spoken.items()))
        write(f"{part}-decoded/first.txt", Path("first.txt").read_text().splitlines())
        rows = [{"id": k, "text": " ".join(own[k]), "score": -n} for k in said for n, own in enumerate((heard, said))]
        write(f"{part}.jsonl", map(json.dumps, rows))
        archive = []
        for key, own in said.items():
            arcs = [*((at, word, 1) for at, word in enumerate(own)), (4, "sad", 0)]
            links = [f"J={n} S={at} E={at + 1} W={word} a={-cost}" for n, (at, word, cost) in enumerate(arcs)]
            write(f"{part}-decoded/{key}.slf", ["N=6 L=6", *(f"I={node}" for node in range(6)), *links])
            archive += [key, *(f"{at} {at + 1} {words.index(w) + 1} 0,{cost}," for at, w, cost in arcs), "5", ""]
    write("exp/decode/lat.1.gz", [])
    Path("exp/decode/lat.1.gz").write_bytes(gzip.compress("\n".join([*archive, ""]).encode()))


def columns():
    for seed, name in enumerate(["train", "test", "new"]):
        Path(f"{name}.txt").write_text(columns_text(*corpus(40, seed)), "utf-8")
    write("template", TEMPLATE)
    crf.train("train.txt", "my.crf", template="template", max_iterations=5)


def pictures():
    images, labels = samples(100)
    for part in ("train", "t10k"):
        Path(f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        Path(f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(np.arange(100) % 5)))
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        for folder in (Path("pictures", label), Path("test", label)):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / f"{number}.png")
    for name, text in {"photo.jpg": "X", "scan.png": "T", "postcode.png": "LO"}.items():
        picture(text, (260, 150)).save(name)
    x = np.pad(images[:30], ((0, 0), (4, 4), (4, 4))).reshape(30, -1) / 255
    return {"X": x, "y": labels[:30], "X_test": x}


def readings():
    x = np.random.default_rng(0).normal(np.arange(240)[:, None] % 60 // 10, 0.3, (240, 2))
    for name, rows in {"readings": x, **{f"takes/{n}": own for n, own in enumerate(np.split(x, 4))}}.items():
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
    """The first words of the demo's recording."""
    samples, rate = soundfile.read(ROOT / "src/manystream/transcription/demo.ogg", dtype="float32")
    samples, said = samples[: 2 * rate], "a tuple is an immutable sequence"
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
