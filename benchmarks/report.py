"""Redraw the tables and plots of docs/ from results/. A table stands between <!-- NAME --> and <!-- end -->."""

import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

RESULTS, DOCS = Path(__file__).with_name("results"), Path(__file__).parent.parent / "docs"

HEADLINES = {  # the table, row and column of each ratio
    "CTC search in babble: pyctcdecode": ("transcription_ctc", 19, "times pyctcdecode"),
    "LM training: rnnlm": ("lm_rounds", 0, "median ratio"),
    "LM scoring: rnnlm": ("lm_rounds", 1, "median ratio"),
    "CRF training: CRF++": ("crf_crfpp", 1, "speed-up"),
    "CRF training: CRFsuite": ("crf_crfsuite", 1, "speed-up"),
    "CRF tagging: CRF++": ("crf_tagging", 1, "speed-up"),
    "RBM training: scikit-learn": ("dbn_rbm", 0, "speed-up"),
    "Baum-Welch: hmmlearn": ("hmm_training", 0, "Baum-Welch, 1 thread"),
    "Finding speech: Silero": ("vad_speed", 0, "times Silero"),
    "SVM training: scikit-learn": ("svm_peers", 2, "training speed-up"),
    "SVM prediction: scikit-learn": ("svm_peers", 2, "prediction speed-up"),
    "Itemsets, mushroom: mlxtend": ("itemsets_mlxtend", 1, "`mine` speed-up"),
}


def cell(value: Any) -> str:
    if isinstance(value, float):
        size = abs(value)
        if 0 < size < 0.01:
            return f"{value:.0e}"
        return f"{float(f'{value:.3g}'):,.0f}" if size >= 1000 else f"{value:.1f}" if size >= 30 else f"{value:.2f}"
    return f"{value:,}" if isinstance(value, int) else value


def recorded(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def table(match: re.Match[str]) -> str:
    record = recorded(match[1])
    names = list(dict.fromkeys(name for row in record["rows"] for name in row))
    rules = ["---" if all(isinstance(row.get(name, ""), str) for row in record["rows"]) else "---:" for name in names]
    lines = [names, rules, *([cell(row.get(name, "")) for name in names] for row in record["rows"])]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"<!-- {match[1]} -->\n{body}\n\n{record['hardware']}; {record['date']}.\n<!-- end -->"


def draw_time_to_quality() -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="seconds, one thread", ylabel="validation perplexity")
    for name, points in recorded("lm_peers")["curves"].items():
        axes.plot(*zip(*points, strict=True), marker=".", label=name)
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(DOCS / "time-to-quality.png", dpi=90)


def draw_error_against_size() -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="file size, kB", ylabel="MNIST test error, %")
    for name, points in recorded("dbn_compression")["curves"].items():
        axes.plot(*list(zip(*points, strict=True))[1:], marker="o", label=name)
        for label, *place in points:
            axes.annotate(label, place, (4, 4), textcoords="offset points", fontsize=8)
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(DOCS / "error-against-size.png", dpi=90)


def draw_against_peers() -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="times faster, one thread", xlim=(1, 300))
    ratios = [recorded(name)["rows"][row][column] for name, row, column in HEADLINES.values()]
    axes.bar_label(axes.barh(list(HEADLINES), ratios), fmt="%.3g", padding=3)
    axes.invert_yaxis()
    figure.savefig(DOCS / "against-peers.png", dpi=90)


def draw_shares_of_peak() -> None:
    figure, rows = Figure((7, 4.5), layout="constrained"), recorded("machine_shares")["rows"]
    axes, jobs = figure.add_subplot(xlabel="% of one thread's peak"), [row["job"].replace("`", "") for row in rows]
    for label, column, height in (("arithmetic", "of its formats' rates", -0.4), ("memory", "of the bandwidth", 0.4)):
        axes.barh(jobs, [int(row[column].rstrip("%")) for row in rows], height, align="edge", label=label)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(DOCS / "shares-of-peak.png", dpi=90)


for page in DOCS.glob("*.md"):
    text = re.sub(r"<!-- (?!end )(\w+) -->.*?<!-- end -->", table, page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
draw_time_to_quality()
draw_error_against_size()
draw_against_peers()
draw_shares_of_peak()
