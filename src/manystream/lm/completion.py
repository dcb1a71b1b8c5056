"""Multiple-choice sentence completion: the answer is the choice that makes the likeliest sentence."""

import csv
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manystream.lm.base import Model, predictor_of, sentence_sums
from manystream.lm.predictor import LN_10
from manystream.lm.scoring.spelling import Speller
from manystream.lm.text.numbered import join_as_lines
from manystream.runtime.errors import InputError
from manystream.runtime.files import FilePath, display_name, nonblank_lines

Questions = Mapping[str, Mapping[str, str]]  # for each question, the whole sentence that each of its choices makes

_LABELLED = re.compile(r"(\d+)\s*([a-zA-Z])\)\s*(.*)")  # "1a) The cat [sleeps]."
_BRACKETED = re.compile(r"\[(.*?)\]")
_SEPARATOR = re.compile(r"[,;\t]")
_MAX_ROW_LENGTH = 100_000  # characters; `csv` refuses a field that is much longer
_BLANK = re.compile(r"_{2,}")
_SENTENCES_AT_ONCE = 4096


@dataclass(frozen=True)
class Completion:
    """The model's answers to some multiple-choice questions."""

    choices: dict[str, str]  # for each question
    sentences: dict[str, str]  # the sentence that the choice makes
    scores: dict[str, dict[str, float]]  # log10, for each question and choice
    accuracy: float | None  # over the questions that have an answer


class _Row(NamedTuple):
    """A line of a file of questions or answers."""

    location: str  # the file and line, for messages
    fields: list[str]
    is_labelled: bool  # it has the form "1a) text", and is not a row of a table


def _table_fields(line: str) -> list[str]:
    """Split a row of a table. Its first comma, semicolon or tab is the separator, or else the space is."""
    separator = _SEPARATOR.search(line)
    delimiter = separator[0] if separator else " "
    fields = next(csv.reader([line[:_MAX_ROW_LENGTH]], delimiter=delimiter))
    return [field.strip() for field in fields]


def _read_rows(path: FilePath, encoding: str) -> list[_Row]:
    rows = []
    for line_number, line in nonblank_lines(path, encoding):
        labelled = _LABELLED.fullmatch(line)
        fields = list(labelled.groups()) if labelled else _table_fields(line)
        if any(fields):
            rows.append(_Row(f"{display_name(path)}, line {line_number}", fields, labelled is not None))
    return rows


def _choices_in(row: _Row) -> dict[str, str] | None:
    """Return the sentence of each choice that a row gives, or None if the row is not a question."""
    if row.is_labelled:
        _, letter, sentence = row.fields
        return {letter.lower(): _BRACKETED.sub(r"\1", sentence)}
    words = row.fields[2:]
    if len(words) < 2 or not _BLANK.search(row.fields[1]):
        return None
    before, after = _BLANK.split(row.fields[1], 1)
    return {chr(ord("a") + index): before + word + after for index, word in enumerate(words) if word}


def read_questions(path: FilePath, encoding: str) -> Questions:
    """Read lines such as `1a) a [choice] here`, or rows such as `1,a ___ here,choice,other`."""
    questions: dict[str, dict[str, str]] = {}
    for row in _read_rows(path, encoding):
        new_choices = _choices_in(row)
        if new_choices is None:
            if not questions:  # a title or a header
                continue
            raise InputError(
                f"{row.location}: not a question; write '1a) a [choice] here' or '1,a ___ here,choice,other'"
            )
        question = row.fields[0]
        choices = questions.setdefault(question, {})
        if new_choices.keys() & choices.keys():
            raise InputError(f"{row.location}: question {question} has this choice already; give each once")
        choices.update(new_choices)
    return questions


def read_answers(path: FilePath, questions: Questions, encoding: str) -> dict[str, str]:
    """Read the right choice for each question, from lines such as `1a) ...` or rows such as `1,a`."""
    answers: dict[str, str] = {}
    for row in _read_rows(path, encoding):
        question = row.fields[0]
        choice = row.fields[1].lower().rstrip(")") if len(row.fields) > 1 else ""
        if choice in questions.get(question, {}) and question not in answers:
            answers[question] = choice
        elif answers or question.isdigit():  # anything else is a title or a header
            raise InputError(f"{row.location}: not the one answer to a question given; write '1a) ...' or '1,a'")
    return answers


def _score_choices(model: Model, questions: Questions, normalize: bool) -> dict[str, dict[str, float]]:
    """Return the log10 score of each choice of each question."""
    predictor = predictor_of(model)
    speller = Speller(predictor, normalize)
    sentences = [sentence for choices in questions.values() for sentence in choices.values()]
    sentence_losses = []
    for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
        codes, ends = speller.sentences(join_as_lines(sentences[start : start + _SENTENCES_AT_ONCE]))
        losses = predictor.sentences(codes, ends, share=True)
        sentence_losses.append(sentence_sums(predictor.vocabulary.charged(codes, losses), ends))
    scores = iter((np.concatenate(sentence_losses) / -LN_10).tolist())
    return {question: {choice: next(scores) for choice in choices} for question, choices in questions.items()}


def complete(
    model: Model,
    questions: FilePath | Questions,
    answers: FilePath | Mapping[str, str] | None = None,
    *,
    normalize: bool = True,
    encoding: str = "utf-8",
) -> Completion:
    """Answer questions from a file, or given as {question: {choice: sentence}}.

    With the right `answers`, from a file or as {question: choice}, the result has an accuracy. With `normalize`,
    sentences are scored without punctuation and in the model's letter case.
    """
    name = "the questions"
    if isinstance(questions, str | os.PathLike):
        name = display_name(questions)
        questions = read_questions(questions, encoding)
    if not questions or not all(questions.values()):
        raise InputError(f"{name}: no question with choices; write lines such as '1a) a [choice] here'")
    if isinstance(answers, str | os.PathLike):
        answers = read_answers(answers, questions, encoding)
    if answers is not None and not (answers and answers.keys() <= questions.keys()):
        raise InputError(f"the answers do not belong to {name}; write lines such as '1a) ...' or '1,a'")

    scores = _score_choices(model, questions, normalize)
    choices = {question: max(by_choice, key=by_choice.__getitem__) for question, by_choice in scores.items()}
    sentences = {question: questions[question][choice] for question, choice in choices.items()}
    accuracy = None
    if answers is not None:
        accuracy = sum(choices[question] == answer for question, answer in answers.items()) / len(answers)
    return Completion(choices, sentences, scores, accuracy)
