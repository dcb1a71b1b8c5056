"""Every help page, and the messages for values that cannot be parsed."""

import re

import pytest
import typer.main

from manystream.cli.main import build_app

PROGRAM = typer.main.get_command(build_app())
LONGEST_LIST_OF_FLAGS = 14


def walk(command, path=()):
    yield " ".join(path), command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk(subcommand, (*path, name))


COMMANDS = {name: command for name, command in walk(PROGRAM) if command.add_help_option}


@pytest.fixture
def output_of(capsys):
    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            PROGRAM.main(line.split(), "manystream")
        assert stop.value.code == status
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_a_help_page_is_complete_and_shows_no_python(name, output_of):
    page = output_of(f"{name} --help")
    assert not re.search(r"<(?!unk>|/s>)|list\[|\[\[|[{}]|\bNone\b|\b1 epochs|[a-z,]\.\.\.$", page, re.MULTILINE)
    assert not re.search(r"^  -.* (str|int|float|int range|float range)(  |$)", page, re.MULTILINE)
    for section in page.split("\n\n"):
        assert len(re.findall(r"^  -", section, re.MULTILINE)) <= LONGEST_LIST_OF_FLAGS

    command = COMMANDS[name]
    for parameter in command.params:
        assert parameter.help.endswith(".")
    flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
    for flag in flags:
        assert len(re.findall(rf"^  (?:-\S+, )*{flag}[ ,\n]", page, re.MULTILINE)) == 1
    for listed in command.headings.values():
        assert set(listed) <= {*flags, *getattr(command, "commands", ())}


def test_the_main_job_comes_first_and_every_command_has_a_heading(output_of):
    page = output_of("--help")
    names = re.findall(r"^  ([a-z]\S*)  ", page, re.MULTILINE)
    assert names[:5] == ["transcribe", "lm", "decode", "rescore", "wer"]
    assert sorted(names) == sorted(PROGRAM.commands)
    assert "Commands:" not in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lm train text -o model --unit line", "'--unit': 'line' is not one of 'word', 'char', 'subword'."),
        ("lm train text -o model --hidden many", "'--hidden': give a whole number."),
        ("lm eval model text --mixture half", "'--mixture': give a number."),
        ("doctor --threads 0", "'--threads': it must be greater than or equal to 1"),
    ],
)
def test_a_value_that_cannot_be_parsed(line, message, output_of):
    assert output_of(line, status=2).endswith(f"Invalid value for {message}\n")
