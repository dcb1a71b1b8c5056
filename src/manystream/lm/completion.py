"""Multiple-choice sentence completion: the answer is the choice that makes the likeliest sentence."""

import csv
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from manystream.lm.base import Model, predictor_of, sentence_sums
from manystream.lm.predictor import LN_10
from manystream.lm.scoring.spelling import Speller
from manystream.lm.text.numbered import one_a_line
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, filled_lines

Questions = Mapping[str, Mapping[str, str]]  # question, then choice, then the whole sentence

_LABELLED = re.compile(r"(\d+)\s*([a-zA-Z])\)\s*(.*)")
_BLANK = re.compile(r"_{2,}")
_SENTENCES_AT_ONCE = 4096


@dataclass(frozen=True)
class Completion:
    choices: dict[str, str]  # for each question
    sentences: dict[str, str]  # the sentence that the choice makes
    scores: dict[str, dict[str, float]]  # log10, for each question and choice
    accuracy: float | None  # over the questions that have an answer


def _rows(path: FilePath, encoding: str) -> list[tuple[str, list[str], bool]]:
    """Each line's place, its fields, and whether it has the form `1a) text`. Other lines are rows of a table."""
    rows = []
    for number, line in filled_lines(path, encoding):
        if match := _LABELLED.fullmatch(line):
            fields = list(match.groups())
        else:
            separator = re.search(r"[,;\t]|$", line)[0] or " "  # type: ignore[index]
            fields = [field.strip() for field in next(csv.reader([line[:100_000]], delimiter=separator))]
        if any(fields):
            rows.append((f"{display_name(path)}, line {number}", fields, match is not None))
    return rows


def read_questions(path: FilePath, encoding: str) -> Questions:
    questions: dict[str, dict[str, str]] = {}
    for place, fields, is_labelled in _rows(path, encoding):
        if is_labelled:
            added = {fields[1].lower(): re.sub(r"\[(.*?)\]", r"\1", fields[2])}
        elif len(fields) > 3 and _BLANK.search(fields[1]):
            before, after = _BLANK.split(fields[1], 1)
            added = {chr(ord("a") + index): before + word + after for index, word in enumerate(fields[2:]) if word}
        elif questions:
            raise InputError(f"{place}: not a question; write '1a) a [choice] here' or '1,a ___ here,choice,other'")
        else:
            continue  # a title or a header
        if added.keys() & questions.setdefault(fields[0], {}).keys():
            raise InputError(f"{place}: question {fields[0]} has this choice already; give each once")
        questions[fields[0]] |= added
    return questions


def read_answers(path: FilePath, questions: Questions, encoding: str) -> dict[str, str]:
    answers: dict[str, str] = {}
    for place, fields, _ in _rows(path, encoding):
        question, choice = fields[0], [*fields, ""][1].lower().rstrip(")")
        if choice in questions.get(question, {}) and question not in answers:
            answers[question] = choice
        elif answers or question.isdigit():
            raise InputError(f"{place}: not the one answer to a question given; write '1a) ...' or '1,a'")
    return answers


def complete(
    model: Model,
    questions: FilePath | Questions,
    answers: FilePath | Mapping[str, str] | None = None,
    *,
    normalize: bool = True,
    encoding: str = "utf-8",
) -> Completion:
    """Answer questions from a file, or given as {question: {choice: sentence}}.

    With `normalize`, sentences are scored without punctuation and in the model's own letter case.
    """
    name = display_name(questions) if isinstance(questions, str | os.PathLike) else "the questions"
    asked = read_questions(questions, encoding) if isinstance(questions, str | os.PathLike) else questions
    if not asked or not all(asked.values()):
        raise InputError(f"{name}: no question with choices; write lines such as '1a) a [choice] here'")
    right = read_answers(answers, asked, encoding) if isinstance(answers, str | os.PathLike) else answers
    if right is not None and not (right and right.keys() <= asked.keys()):
        raise InputError(f"the answers do not belong to {name}; write lines such as '1a) ...' or '1,a'")
    predictor = predictor_of(model)
    speller, totals = Speller(predictor, normalize), []
    texts = [text for choices in asked.values() for text in choices.values()]
    for start in range(0, len(texts), _SENTENCES_AT_ONCE):
        codes, ends = speller.sentences(one_a_line(texts[start : start + _SENTENCES_AT_ONCE]))
        totals.append(sentence_sums(predictor.vocabulary.charged(codes, predictor.sentences(codes, ends, True)), ends))
    values = iter((np.concatenate(totals) / -LN_10).tolist())
    scores = {question: {choice: next(values) for choice in choices} for question, choices in asked.items()}
    chosen = {question: max(own, key=own.__getitem__) for question, own in scores.items()}
    accuracy = None if right is None else sum(chosen[key] == choice for key, choice in right.items()) / len(right)
    return Completion(
        chosen, {question: asked[question][choice] for question, choice in chosen.items()}, scores, accuracy
    )
