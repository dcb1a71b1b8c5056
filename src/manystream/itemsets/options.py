"""The options of mining itemsets. `mine` and the command line both take them from here."""

from typing import Annotated, Literal, TypedDict

from manystream.runtime import options as common
from manystream.runtime.options import Metavar, declarations

LIMIT = 5_000_000  # the default of the option `limit`


class MineOptions(TypedDict, total=False):
    """Keyword arguments of `mine`."""

    max_length: Annotated[int, "Find only itemsets of at most this many items.", 1, 10**6]
    kind: Annotated[
        Literal["all", "closed", "maximal"],
        "Which frequent itemsets to keep. closed drops those that have a superset with the same count, and maximal "
        "those that have any frequent superset. Default: all.",
    ]
    limit: Annotated[
        int, f"Stop with an error if there are more itemsets or rules than this. Default: {LIMIT:,}.", 1, 2**31 - 1
    ]
    layout: Annotated[
        Literal["baskets", "long", "one-hot"],
        "baskets has a line for each basket, long has a row for each item of each basket, and one-hot has a column "
        "for each item. Default: detected from the header.",
    ]
    separator: Annotated[
        str, "What separates the items: a character, 'tab' or 'space'. Default: detected.", Metavar("CHARACTER")
    ]
    basket_column: Annotated[
        str,
        "The column of a long table that identifies the basket, by name or counting from 1. "
        "Several columns may do so together, as in member,date.",
        Metavar("COLUMNS"),
    ]
    item_column: Annotated[
        str, "The column of a long table that holds the item, by name or counting from 1.", Metavar("COLUMN")
    ]
    encoding: common.Encoding
    device: common.DeviceForLargeJobs
    threads: common.Threads


MINING = declarations(MineOptions)
