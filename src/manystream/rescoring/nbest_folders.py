"""Read the folders that recognisers fill: ESPnet 2's, Kaldi's, pocketsphinx's, and those of JSON files."""

import re
from collections.abc import Mapping
from pathlib import Path

from manystream.rescoring.fields import id_of_path
from manystream.rescoring.json_lists import add_records
from manystream.rescoring.kaldi_tables import Keyed, WordTable, job_count, read_keyed, spelled
from manystream.rescoring.nbest import Collector, Hypothesis, NBest
from manystream.rescoring.nbest_beams import pocketsphinx_list
from manystream.rescoring.nbest_lines import add_ranked, parallel_scores
from manystream.rescoring.recognised import files_ending, json_file_records
from manystream.runtime.errors import InputError
from manystream.runtime.files import check_readable, filled_lines

# The names that Kaldi's scripts give to the outputs of nbest-to-linear.
_KALDI_WORDS, _KALDI_COSTS = ("words_text", "text", "words"), (("ac_cost", "acwt"), ("lm_cost", "lmwt.withlm", "lmwt"))
_RANK_FOLDER = re.compile(r"([1-9]\d{0,8})best_recog")
_UNFINISHED = "let the job finish, or run it again"


def _require_all(keys: Mapping[str, Keyed], present: Mapping[str, object], path: Path, source: Path) -> None:
    if missing := next((key for key in keys if key not in present), None):
        raise InputError(f"{path}: lacks {missing:.60}, which {source} has; {_UNFINISHED}")


def _scores_beside(entries: Mapping[str, Keyed], words: Path, path: Path, encoding: str) -> list[float]:
    scores = read_keyed(path, encoding)
    _require_all(scores, entries, words, path)
    return parallel_scores(entries.values(), scores, str(path))


def _add_espnet_job(collector: Collector, job: Path, ranks: dict[int, Path], encoding: str) -> None:
    """A later rank may lack an utterance whose search found fewer hypotheses."""
    if 1 not in ranks:
        raise InputError(f"{job}: has no 1best_recog; give the whole folder that ESPnet wrote")
    lists: dict[str, list[Hypothesis]] = {}
    for rank, folder in sorted(ranks.items()):
        entries = read_keyed(folder / "text", encoding)
        if rank > 1:
            _require_all(entries, lists, ranks[1] / "text", folder / "text")
        scores = _scores_beside(entries, folder / "text", folder / "score", encoding)
        for entry, score in zip(entries.values(), scores, strict=True):
            lists.setdefault(entry.key, []).append(Hypothesis(entry.text, score))
    # ESPnet's recipes give the job in output.N the utterances of keys.N.scp.
    keys = job.parent / f"keys{job.suffix}.scp"
    if job.stem == "output" and keys.is_file():
        _require_all(read_keyed(keys, encoding), lists, ranks[1] / "text", keys)
    for key, hypotheses in lists.items():
        collector.add(key, hypotheses, str(job))


def _add_espnet(collector: Collector, folder: Path, encoding: str) -> None:
    jobs: dict[Path, dict[int, Path]] = {}
    for path in sorted(folder.rglob("*best_recog")):
        if match := _RANK_FOLDER.fullmatch(path.name):
            jobs.setdefault(path.parent, {})[int(match[1])] = path
    for parent in {job.parent for job in jobs if job != folder and job.stem == "output"}:
        planned = {parent / f"output{Path(keys.stem).suffix}" for keys in parent.glob("keys.*.scp")}
        if idle := {*planned, *filter(Path.is_dir, parent.glob("output.*"))} - jobs.keys():
            raise InputError(f"{min(idle)}: has no 1best_recog; {_UNFINISHED}")
    for job, ranks in jobs.items():
        _add_espnet_job(collector, job, ranks, encoding)


def _present(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return [folder / name for name in names if (folder / name).is_file()]


def _add_kaldi_job(collector: Collector, job: Path, table: WordTable | None, encoding: str) -> None:
    files = []
    for names in (_KALDI_WORDS, *_KALDI_COSTS):
        if not (present := _present(job, names)):
            raise InputError(f"{job}: has no {' or '.join(names)}; {_UNFINISHED}")
        for path in present:  # those that are not read are the job's results too, and no output may replace them
            check_readable(path)
        files.append(present[0])
    words, *costs = files
    entries = read_keyed(words, encoding)
    scores = [[-cost for cost in _scores_beside(entries, words, path, encoding)] for path in costs]
    listed = list(entries.values())
    if words.name != "words_text":
        listed = spelled(listed, table, str(words))
    add_ranked(collector, listed, scores, str(words))


def _add_kaldi(collector: Collector, folder: Path, table: WordTable | None, encoding: str) -> None:
    numbers = {int(path.suffix[1:]) for path in folder.glob("archives.*") if path.suffix[1:].isdecimal()}
    if numbers:
        for number in range(1, max(*numbers, job_count(folder)) + 1):
            _add_kaldi_job(collector, folder / f"archives.{number}", table, encoding)
    elif any(_present(folder, names) for names in _KALDI_COSTS):
        _add_kaldi_job(collector, folder, table, encoding)


def _add_pocketsphinx(collector: Collector, folder: Path, encoding: str) -> None:
    """An id in the control file may hold slashes, and then its list lies in a folder further down."""
    for path in files_ending(folder, ".nbest", at_any_depth=True) or files_ending(folder, ".hyp", at_any_depth=True):
        hypotheses = pocketsphinx_list(filled_lines(path, encoding), str(path))
        collector.add(id_of_path(path.relative_to(folder).as_posix()), hypotheses, str(path))


def read_folder(folder: Path, table: WordTable | None, encoding: str) -> NBest:
    collector = Collector()
    _add_espnet(collector, folder, encoding)
    if not collector.lists:
        _add_kaldi(collector, folder, table, encoding)
    if not collector.lists:
        for path in files_ending(folder, ".json"):
            add_records(collector, json_file_records(path, encoding))
    if not collector.lists:
        _add_pocketsphinx(collector, folder, encoding)
    if not collector.lists:
        raise InputError(
            f"{folder}: no lists in this folder; give one with ESPnet's 1best_recog, with Kaldi's words_text, "
            "ac_cost and lm_cost, with pocketsphinx's *.hyp, or with *.json"
        )
    return collector.finish(str(folder))
