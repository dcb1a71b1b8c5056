"""How `--help` is laid out: commands and flags under headings, as plain text.

Typer can group them too, but only by drawing the page with Rich, whose import would slow `--help` down.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

Headings = Mapping[str, Sequence[str]]  # the names of the commands, or the flags, under each heading

_WIDEST_PAGE = 110  # characters

# Typer validates values with Pydantic, and passes on its wording.
_PLAIN_WORDING = {
    "Value error, ": "",
    "Input should be a valid integer, unable to parse string as an integer": "give a whole number.",
    "Input should be a valid number, unable to parse string as a number": "give a number.",
    "Input should be": "it must be",
}


class Command(TyperCommand):
    """A command whose help and errors show no Python types. Flags that `headings` does not list come last."""

    headings: ClassVar[Headings] = {}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            for wording, plain in _PLAIN_WORDING.items():
                error.message = error.message.replace(wording, plain)
            raise

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]
        return ["[OPTIONS]", *map(_usage_of, arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        arguments = [parameter for parameter in parameters if isinstance(parameter, TyperArgument)]
        _write_section(formatter, "Arguments", [(_name_of(item), item.help or "") for item in arguments])

        options = [parameter for parameter in parameters if isinstance(parameter, TyperOption)]
        for heading, flags in self.headings.items():
            listed = [option for flag in flags for option in options if flag in option.opts]
            _write_section(formatter, heading, [_option_row(option, ctx) for option in listed])
            options = [option for option in options if option not in listed]
        last_heading = "Other options" if self.headings else "Options"
        _write_section(formatter, last_heading, [_option_row(option, ctx) for option in options])


class Group(TyperGroup):
    """A group whose help gives the whole first sentence of each command. Those not in `headings` come last."""

    headings: ClassVar[Headings] = {}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = {name: _first_sentence(command.help or "") for name, command in self.commands.items()}
        width = max(map(len, summaries))  # so that the summaries under all headings line up
        for heading, names in self.headings.items():
            _write_section(formatter, heading, [(name.ljust(width), summaries.pop(name)) for name in names])
        _write_section(formatter, "Commands", list(summaries.items()))


class _App(typer.Typer):
    """A Typer application whose commands are of the class `Command`."""

    def command(self, name: str | None = None, **settings: Any) -> Callable[[Any], Any]:
        settings.setdefault("cls", Command)
        return super().command(name, **settings)


def command_group(help_text: str, cls: type[Group] = Group) -> typer.Typer:
    """Return an empty group of commands, such as `manystream lm`."""
    return _App(
        cls=cls,
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": _WIDEST_PAGE},
    )


def with_headings(flags_by_heading: Headings) -> type[Command]:
    """Return the class, for `app.command(cls=...)`, of a command whose help lists its flags under these headings."""

    class CommandWithHeadings(Command):
        headings = flags_by_heading

    return CommandWithHeadings


def _write_section(formatter: Any, heading: str, rows: Sequence[tuple[str, str]]) -> None:
    if rows:
        with formatter.section(heading):
            formatter.write_dl(rows)


def _first_sentence(text: str) -> str:
    return " ".join(text.split()).partition(". ")[0].removesuffix(".") + "."


def _name_of(argument: TyperArgument) -> str:
    """Return an argument's name, with dots if it takes several values."""
    name = argument.metavar or str(argument.name).upper()
    return name if argument.nargs == 1 else f"{name}..."


def _usage_of(argument: TyperArgument) -> str:
    return _name_of(argument) if argument.required else f"[{_name_of(argument)}]"


def _option_row(option: TyperOption, context: Any) -> tuple[str, str]:
    """Return an option's flags and its help, which ends with the default unless the text already gives that."""
    flags, _ = option.get_help_record(context) or ("", "")
    flags = flags.replace("<", "").replace(">", "")  # around a list of choices
    help_text = option.help or ""
    if option.required:
        return flags, f"{help_text} Required."
    if "Default:" in help_text or option.default in (None, ""):
        return flags, help_text
    if option.is_flag:
        return flags, f"{help_text} Default: yes." if option.default else help_text
    return flags, f"{help_text} Default: {option.default}."
