"""What `rescore nbest` and `rescore lattice` both do: check files, load models, write the output and report."""

import json
import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from manystream import lm, rescoring
from manystream.cli.shared import load_language_model, report
from manystream.cli.wer import NORMALIZED_NOTE, describe_comparison, rates_as_percentages, warn_of_unpaired
from manystream.runtime.errors import OptionError
from manystream.runtime.files import FilePath, check_readable
from manystream.runtime.options import flag
from manystream.runtime.outputs import check_outputs, is_standard_output

if TYPE_CHECKING:
    from manystream.rescoring import NBest, Rescorer, Tuning, Weights

_SUSPICIOUS_OOV_RATE = 0.3


class RescoringJob:
    """One run of a rescoring command. Models are loaded last, when everything else has been checked.

    `inputs` and `outputs` are the command's files beside those that the shared flags name. The command adds its own
    figures to `results`.
    """

    def __init__(self, flags: dict[str, Any], inputs: Iterable[FilePath], outputs: Iterable[FilePath] = ()) -> None:
        self.results: dict[str, Any] = {}
        self._flags = flags
        self._started = time.perf_counter()
        self._model_paths = [*(flags["models"] or ()), *(flags["ngram"] or ())]

        shared_inputs = [*self._model_paths, flags["old_lm"], flags["weights"], flags["words"]]
        for path in filter(None, shared_inputs):
            check_readable(path)
        all_outputs = [flags["output"], flags["nbest_out"], flags["save_weights"], *outputs]
        printed_outputs = [path for path in all_outputs if path and is_standard_output(path)]
        if len(printed_outputs) > 1 or (printed_outputs and flags["as_json"]):
            raise OptionError("standard output can take only one result; name a file with -o")
        self._report_file = sys.stderr if printed_outputs else sys.stdout
        check_outputs([path for path in all_outputs if path != "-"], [*shared_inputs, *inputs])

        self._references = self._read_references(flags["ref"]) if flags["ref"] else None
        self.development_references = self._read_references(flags["tune"][1]) if flags["tune"] else {}
        self._weights = _requested_weights(flags)

    def _read_references(self, path: str) -> Mapping[str, str]:
        return rescoring.read_transcripts(path, encoding=self._flags["encoding"])

    @cached_property
    def rescorer(self) -> "Rescorer":
        """The rescorer, whose models are loaded when it is first asked for."""
        flags = self._flags
        old_lm = load_language_model(flags["old_lm"], flags) if flags["old_lm"] else None
        scorers: list[lm.Model | rescoring.TextScorer] = [
            load_language_model(path, flags) for path in self._model_paths
        ]
        for name in flags.get("hf_lm") or ():
            scorers.append(rescoring.HuggingFaceScorer(name, device=flags["device"], threads=flags["threads"]))
        scores = flags.get("scores", "auto")
        return rescoring.Rescorer(
            scorers, old_lm=old_lm, weights=self._weights, normalize=flags["normalize"], scores=scores
        )

    def add_tuning(self, tuning: "Tuning") -> None:
        """Add the development set's error rates, before and after tuning, to the results."""
        warn_of_unpaired(tuning.after, self._flags["tune"][0])
        self.results["tuning"] = {"before": tuning.before.error_rate, "after": tuning.after.error_rate}

    def finish(self, best: Mapping[str, str], lists: "NBest | None") -> None:
        """Write each utterance's best text and the weights, and print the report.

        `lists` are the recogniser's n-best lists. Lattices have none, and do not say what the recogniser chose.
        """
        flags = self._flags
        weights = self.rescorer.weights
        rescoring.write_transcripts(flags["output"], best)
        if flags["save_weights"]:
            weights.save(flags["save_weights"])
        oov_rate = self.rescorer.oov_rate
        if oov_rate > _SUSPICIOUS_OOV_RATE:
            print(f"warning: the model lacks {oov_rate:.0%} of the words; train it on more text", file=sys.stderr)

        self.results["utterances"] = len(best)
        self.results["weights"] = weights.given()
        self.results["seconds"] = time.perf_counter() - self._started
        if self._references is not None:
            self.results |= self._error_rates(self._references, best, lists)
        if flags["as_json"]:
            report(self.results, as_json=True)
        else:
            report(_readable(self.results), as_json=False, file=self._report_file)

    def _error_rates(
        self, references: Mapping[str, str], best: Mapping[str, str], lists: "NBest | None"
    ) -> dict[str, Any]:
        from manystream.rescoring.error_rates import Units

        normalize = self._flags["normalize"]
        first_choices = best if lists is None else lists.best()
        counting = Units.choose(
            references, first_choices.values(), unit=self._flags["unit"], normalize=normalize
        ).counting
        rate = rescoring.error_rate(references, best, **counting)
        warn_of_unpaired(rate, "the input")
        if rate.normalized and normalize is None:
            print(NORMALIZED_NOTE, file=sys.stderr)

        figures: dict[str, Any] = {"unit": rate.unit, "error_rate": rate.error_rate}
        if lists is not None:
            figures["first_choice_error_rate"] = rescoring.error_rate(references, first_choices, **counting).error_rate
            figures["oracle_error_rate"] = rescoring.oracle_rate(references, lists, **counting).error_rate
            figures["comparison"] = asdict(rescoring.compare(references, first_choices, best, **counting))
        return figures


def _requested_weights(flags: dict[str, Any]) -> "Weights":
    """Return the weights that flags give, with the rest from the file `--weights` if there is one."""
    names = [field.name for field in fields(rescoring.Weights)]
    weights = rescoring.Weights(**{name: flags[name] for name in names if flags[name] not in (None, [])})
    if flags["weights"]:
        return weights.over(rescoring.Weights.load(flags["weights"]))
    return weights


def _weights_as_flags(weights: Mapping[str, Any]) -> str:
    """Return the flags that would give these weights again."""
    flags = []
    for name, value in weights.items():
        values = value if isinstance(value, tuple) else [value]
        flags += [f"{flag(name)} {json.dumps(item)}" for item in values]
    return " ".join(flags)


def _readable(results: dict[str, Any]) -> dict[str, Any]:
    """Return the results with each value in a form for people to read."""
    shown = rates_as_percentages(results)
    shown["weights"] = _weights_as_flags(results["weights"])
    if "tuning" in results:
        before, after = results["tuning"].values()
        shown["tuning"] = f"{before:.2%} errors with the starting weights, {after:.2%} tuned (cross-validated)"
    if "comparison" in results:
        shown["comparison"] = describe_comparison(results["comparison"])
    return shown
