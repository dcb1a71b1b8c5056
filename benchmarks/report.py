"""Redraw the tables and plots under docs/ from results/. A table stands between <!-- NAME --> and <!-- end -->."""

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

RESULTS = Path(__file__).with_name("results")
DOCS = Path(__file__).parent.parent / "docs"
PLOTS = DOCS / "benchmarks"
TABLE = re.compile(r"<!-- (?!end )(\w+) -->.*?<!-- end -->", re.DOTALL)
DOTS_PER_INCH = 90


class Cell(NamedTuple):
    """The location of one figure in a table of results."""

    row: int
    column: str


class Comparison(NamedTuple):
    """A table of results, and the cells that hold the peer's time and ours."""

    table: str
    peer_time: Cell
    our_time: Cell


def between_rows(table: str, column: str, peer_row: int, our_row: int) -> Comparison:
    """Return the comparison in a table that has a row for each program."""
    return Comparison(table, Cell(peer_row, column), Cell(our_row, column))


def between_columns(table: str, row: int, peer_column: str, our_column: str) -> Comparison:
    """Return the comparison in a table that has a column for each program."""
    return Comparison(table, Cell(row, peer_column), Cell(row, our_column))


# The README's table of whole processes. Where it gives a range, the bar's label names the case.
HEADLINES = {
    "Elman training: faster-rnnlm": between_rows("lm_peers", "seconds", 1, 2),
    "Fast preset: faster-rnnlm": between_rows("lm_peers", "seconds", 1, 3),
    "Scoring 40,000 hypotheses: rnnlm": between_rows("rescoring_nbest", "seconds, 39,933", 2, 1),
    "N-gram scoring, one thread: KenLM": between_rows("kenlm_scoring", "seconds", 2, 1),
    "CRF training: CRFsuite": between_rows("whole_crf", "seconds", 0, 1),
    "HMM training: hmmlearn": between_rows("whole_hmm", "seconds", 0, 1),
    "SVM training, words: LIBSVM": between_columns("svm_agreement", 0, "LIBSVM seconds", "`svm-train` seconds"),
    "Itemsets, chess: PyFIM": between_columns("whole_itemsets", 0, "PyFIM seconds", "our seconds"),
}


def is_measured(name: str) -> bool:
    """Return whether a table has results, and warn if it has none."""
    exists = (RESULTS / f"{name}.json").exists()
    if not exists:
        print(f"results/{name}.json is missing: skipping it", file=sys.stderr)
    return exists


def load_results(name: str) -> dict[str, Any]:
    """Return the record that `common.save` wrote under this name."""
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def format_value(value: float | str) -> str:
    """Return the text of a table's cell. The larger a float is, the fewer decimals it gets."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return f"{value:,}"
    magnitude = abs(value)
    if 0 < magnitude < 0.01:
        return f"{value:.0e}"
    if magnitude < 30:
        return f"{value:.2f}"
    if magnitude < 1000:
        return f"{value:.1f}"
    three_digits = float(f"{value:.3g}")
    return f"{three_digits:,.0f}"


def alignment(rows: list[dict[str, Any]], column: str) -> str:
    """Return the Markdown rule for a column: text is aligned left, and numbers right."""
    is_text = all(isinstance(row.get(column, ""), str) for row in rows)
    return "---" if is_text else "---:"


def redraw_table(match: re.Match[str]) -> str:
    """Return the Markdown that replaces a match of `TABLE`, with the machine and date under it."""
    name = match[1]
    if not is_measured(name):
        return match[0]
    record = load_results(name)
    rows = record["rows"]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, [alignment(rows, column) for column in columns]]
    for row in rows:
        lines.append([format_value(row.get(column, "")) for column in columns])
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"<!-- {name} -->\n{body}\n\n{record['hardware']}; {record['date']}.\n<!-- end -->"


def draw_time_to_quality() -> None:
    """Plot each language model's validation perplexity against its training time."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="seconds, one thread", ylabel="validation perplexity")
    for name, points in load_results("lm_peers")["curves"].items():
        seconds, perplexities = zip(*points, strict=True)
        axes.plot(seconds, perplexities, marker=".", label=name)
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(PLOTS / "time-to-quality.png", dpi=DOTS_PER_INCH)


def draw_perplexity_against_seconds() -> None:
    """Plot each text's validation perplexities against training time, beside release 1's and PyTorch's."""
    curves_by_text = load_results("lm_quality")["curves"]
    figure = Figure((12, 4.5), layout="constrained")
    for axes, (text, curves) in zip(figure.subplots(1, len(curves_by_text)), curves_by_text.items(), strict=True):
        axes.set(title=text, xlabel="seconds, two cores", ylabel="validation perplexity")
        for name, points in curves.items():
            is_ours = name.startswith("manystream")
            axes.plot(*zip(*points, strict=True), "-" if is_ours else "--", marker=".", label=name.replace("`", ""))
        axes.legend(fontsize=7)
        axes.grid(alpha=0.3)
    figure.savefig(PLOTS / "perplexity-against-seconds.png", dpi=DOTS_PER_INCH)


def draw_error_against_size() -> None:
    """Plot the test error of each compressed MNIST model against its file's size."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="file size, kB", ylabel="MNIST test error, %")
    for name, points in load_results("dbn_compression")["curves"].items():
        _, sizes, errors = zip(*points, strict=True)
        axes.plot(sizes, errors, marker="o", label=name)
        for label, size, error in points:
            axes.annotate(label, (size, error), (4, 4), textcoords="offset points", fontsize=8)
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(PLOTS / "error-against-size.png", dpi=DOTS_PER_INCH)


def speed_up(comparison: Comparison) -> float:
    """Return the peer's time divided by ours."""
    rows = load_results(comparison.table)["rows"]
    peer_seconds = rows[comparison.peer_time.row][comparison.peer_time.column]
    our_seconds = rows[comparison.our_time.row][comparison.our_time.column]
    return peer_seconds / our_seconds


def draw_against_peers() -> None:
    """Plot the headline speed-ups as bars that start at 1, so that a loss points left."""
    ratios = {job: speed_up(comparison) for job, comparison in HEADLINES.items() if is_measured(comparison.table)}
    figure = Figure((7, 3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="times as fast; whole process, one thread", xlim=(0.05, 30))
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
    axes.bar_label(bars, [f"{ratio:.2g}" for ratio in ratios.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    figure.savefig(PLOTS / "against-peers.png", dpi=DOTS_PER_INCH)


def draw_shares_of_peak() -> None:
    """Plot each job's share of the machine's peak arithmetic and of its memory bandwidth."""
    rows = load_results("machine_shares")["rows"]
    jobs = [row["job"].replace("`", "") for row in rows]
    figure = Figure((7, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="% of one thread's peak")
    # Heights of opposite signs put a job's two bars on either side of its label.
    for label, column, height in (("arithmetic", "of its formats' rates", -0.4), ("memory", "of the bandwidth", 0.4)):
        percentages = [int(row[column].rstrip("%")) for row in rows]
        axes.barh(jobs, percentages, height, align="edge", label=label)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(PLOTS / "shares-of-peak.png", dpi=DOTS_PER_INCH)


def main() -> None:
    for page in DOCS.rglob("*.md"):
        page.write_text(TABLE.sub(redraw_table, page.read_text(encoding="utf-8")), encoding="utf-8")
    draw_time_to_quality()
    draw_perplexity_against_seconds()
    draw_error_against_size()
    draw_against_peers()
    draw_shares_of_peak()


if __name__ == "__main__":
    main()
