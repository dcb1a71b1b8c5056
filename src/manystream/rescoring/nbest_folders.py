"""Read the folders that recognisers fill: ESPnet 2's, Kaldi's, pocketsphinx's, and those of JSON files."""

import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from manystream.rescoring.collector import Collector, Hypothesis
from manystream.rescoring.fields import id_of_path
from manystream.rescoring.json_lists import add_records
from manystream.rescoring.kaldi_tables import KeyedLine, WordTable, job_count, read_keyed, spell_entries
from manystream.rescoring.nbest import NBest, build_nbest
from manystream.rescoring.nbest_beams import parse_pocketsphinx
from manystream.rescoring.nbest_lines import add_ranked, look_up_scores
from manystream.rescoring.recognised import find_files, read_json_records
from manystream.runtime.errors import InputError
from manystream.runtime.files import check_readable, nonblank_lines

# The names that Kaldi's scripts give to the outputs of nbest-to-linear.
_KALDI_WORDS = ("words_text", "text", "words")
_KALDI_ACOUSTIC_COSTS = ("ac_cost", "acwt")
_KALDI_GRAPH_COSTS = ("lm_cost", "lmwt.withlm", "lmwt")
_RANK_FOLDER = re.compile(r"([1-9]\d{0,8})best_recog")
_UNFINISHED = "let the job finish, or run it again"


def _require_keys(expected: Iterable[str], expected_path: Path, present: Container[str], present_path: Path) -> None:
    """Refuse a file that lacks one of another file's keys."""
    for key in expected:
        if key not in present:
            raise InputError(f"{present_path}: lacks {key:.60}, which {expected_path} has; {_UNFINISHED}")


def _read_scores(entries: Mapping[str, KeyedLine], text_path: Path, score_path: Path, encoding: str) -> list[float]:
    """Return the number that a file of scores has for each entry. Both files must have the same keys."""
    scores = read_keyed(score_path, encoding)
    _require_keys(scores, score_path, entries, text_path)
    return look_up_scores(entries.values(), scores, str(score_path))


def _add_espnet_job(collector: Collector, job: Path, rank_folders: dict[int, Path], encoding: str) -> None:
    """Add the lists of one job. A later rank may lack an utterance whose search found fewer hypotheses."""
    if 1 not in rank_folders:
        raise InputError(f"{job}: has no 1best_recog; give the whole folder that ESPnet wrote")
    first_choices = rank_folders[1] / "text"
    lists: dict[str, list[Hypothesis]] = {}
    for rank, folder in sorted(rank_folders.items()):
        entries = read_keyed(folder / "text", encoding)
        if rank > 1:
            _require_keys(entries, folder / "text", lists, first_choices)
        scores = _read_scores(entries, folder / "text", folder / "score", encoding)
        for entry, score in zip(entries.values(), scores, strict=True):
            lists.setdefault(entry.key, []).append(Hypothesis(entry.text, score))
    # ESPnet's recipes give the job in output.N the utterances of keys.N.scp.
    key_file = job.parent / f"keys{job.suffix}.scp"
    if job.stem == "output" and key_file.is_file():
        _require_keys(read_keyed(key_file, encoding), key_file, lists, first_choices)
    for key, hypotheses in lists.items():
        collector.add(key, hypotheses, str(job))


def _expected_espnet_jobs(parent: Path) -> set[Path]:
    """Return each `output.N` that exists in this folder, or that a `keys.N.scp` there calls for."""
    planned = {parent / f"output{Path(key_file.stem).suffix}" for key_file in parent.glob("keys.*.scp")}
    return planned.union(filter(Path.is_dir, parent.glob("output.*")))


def _add_espnet(collector: Collector, folder: Path, encoding: str) -> None:
    jobs: dict[Path, dict[int, Path]] = {}  # each job's folders, by rank
    for path in sorted(folder.rglob("*best_recog")):
        if match := _RANK_FOLDER.fullmatch(path.name):
            jobs.setdefault(path.parent, {})[int(match[1])] = path
    for parent in {job.parent for job in jobs if job != folder and job.stem == "output"}:
        if unfinished := _expected_espnet_jobs(parent) - jobs.keys():
            raise InputError(f"{min(unfinished)}: has no 1best_recog; {_UNFINISHED}")
    for job, rank_folders in jobs.items():
        _add_espnet_job(collector, job, rank_folders, encoding)


def _existing_files(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()]


def _find_kaldi_file(job: Path, names: tuple[str, ...]) -> Path:
    """Return the first of these files that the job wrote."""
    paths = _existing_files(job, names)
    if not paths:
        raise InputError(f"{job}: has no {' or '.join(names)}; {_UNFINISHED}")
    for path in paths:  # those that are not read are the job's results too, and no output may replace them
        check_readable(path)
    return paths[0]


def _add_kaldi_job(collector: Collector, job: Path, table: WordTable | None, encoding: str) -> None:
    word_file = _find_kaldi_file(job, _KALDI_WORDS)
    cost_files = [_find_kaldi_file(job, _KALDI_ACOUSTIC_COSTS), _find_kaldi_file(job, _KALDI_GRAPH_COSTS)]
    by_key = read_keyed(word_file, encoding)
    score_columns = []
    for path in cost_files:
        score_columns.append([-cost for cost in _read_scores(by_key, word_file, path, encoding)])
    entries = list(by_key.values())
    if word_file.name != "words_text":
        entries = spell_entries(entries, table, str(word_file))
    add_ranked(collector, entries, score_columns, str(word_file))


def _add_kaldi(collector: Collector, folder: Path, table: WordTable | None, encoding: str) -> None:
    """Add every job in `archives.N`, or else the one job whose files are in the folder itself."""
    job_numbers = {int(path.suffix[1:]) for path in folder.glob("archives.*") if path.suffix[1:].isdecimal()}
    if job_numbers:
        last_job = max(*job_numbers, job_count(folder))
        for number in range(1, last_job + 1):
            _add_kaldi_job(collector, folder / f"archives.{number}", table, encoding)
    elif _existing_files(folder, _KALDI_ACOUSTIC_COSTS + _KALDI_GRAPH_COSTS):
        _add_kaldi_job(collector, folder, table, encoding)


def _add_pocketsphinx(collector: Collector, folder: Path, encoding: str) -> None:
    # An id in pocketsphinx's control file may hold slashes, and then its list lies in a folder further down.
    paths = find_files(folder, ".nbest", at_any_depth=True) or find_files(folder, ".hyp", at_any_depth=True)
    for path in paths:
        hypotheses = parse_pocketsphinx(nonblank_lines(path, encoding), str(path))
        collector.add(id_of_path(path.relative_to(folder).as_posix()), hypotheses, str(path))


def read_folder(folder: Path, table: WordTable | None, encoding: str) -> NBest:
    """Read the lists of the first recogniser whose files are found in the folder."""
    collector = Collector()
    _add_espnet(collector, folder, encoding)
    if not collector.lists:
        _add_kaldi(collector, folder, table, encoding)
    if not collector.lists:
        for path in find_files(folder, ".json"):
            add_records(collector, read_json_records(path, encoding))
    if not collector.lists:
        _add_pocketsphinx(collector, folder, encoding)
    if not collector.lists:
        raise InputError(
            f"{folder}: no lists in this folder; give one with ESPnet's 1best_recog, with Kaldi's words_text, "
            "ac_cost and lm_cost, with pocketsphinx's *.hyp, or with *.json"
        )
    return build_nbest(collector, str(folder))
