"""Every option, declared once: type, help text and range feed both the functions and the command line."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime.options import declarations

LIMIT = 5_000_000


class MineOptions(TypedDict, total=False):
    """Keyword arguments of `mine`."""

    max_length: Annotated[int, "The most items in an itemset.", 1, 10**6]
    kind: Annotated[
        Literal["all", "closed", "maximal"],
        "closed: no superset has the same count. maximal: no superset is frequent. Default: all.",
    ]
    limit: Annotated[int, f"Stop if there are more frequent itemsets, or rules. Default: {LIMIT:,}.", 1, 2**31 - 1]
    layout: Annotated[
        Literal["baskets", "long", "one-hot"],
        "A line for each basket, a row for each basket and item, or a column for each item. Default: by the header.",
    ]
    separator: Annotated[str, "Between items: a character, tab or space. Default: by the first lines."]
    basket_column: Annotated[str, "In a long table, by name or counting from 1. May be several, as in member,date."]
    item_column: Annotated[str, "In a long table, by name or counting from 1."]
    encoding: Annotated[str, "Default: utf-8."]
    device: Annotated[Literal["auto", "cpu", "cuda"], "Default: auto, a GPU if there is one and the job is large."]
    threads: Annotated[int, "CPU threads. Default: the cores, up to 16.", 1, 1024]


MINING = declarations(MineOptions)
