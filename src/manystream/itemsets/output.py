"""Format itemsets and rules as lines of text, CSV or JSON."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from manystream.itemsets.mining import Itemsets, named_sets
from manystream.itemsets.rules import Rule
from manystream.runtime.tables import csv_cell


def _item_joiner(itemsets: Itemsets) -> Callable[[Iterable[Any]], str]:
    """Return a function that joins items with spaces, or with commas if any item has a space in it."""
    has_spaces = any(" " in str(item) for item in itemsets._items)
    return ", ".join if has_spaces else " ".join


def as_text(itemsets: Itemsets, rules: Iterable[Rule] | None) -> Iterator[str]:
    """Return a line for each rule, or with no rules, for each itemset."""
    join = _item_joiner(itemsets)
    if rules is None:
        return (f"{join(items)} ({count})" for items, count in itemsets)
    return (
        f"{join(rule.antecedent)} -> {join(rule.consequent)} ({rule.count}, confidence {rule.confidence:.4g}, "
        f"lift {rule.lift:.4g}, leverage {rule.leverage:.4g}, conviction {rule.conviction:.4g})"
        for rule in rules
    )


def as_csv(itemsets: Itemsets, rules: Iterable[Rule] | None) -> Iterator[str]:
    """Yield a header, and then a row for each rule, or with no rules, for each itemset."""
    join = _item_joiner(itemsets)
    if rules is None:
        yield "items,count,support"
        for items, count in itemsets:
            yield f"{csv_cell(join(items))},{count},{count / itemsets.baskets:.6g}"
        return
    yield ",".join(Rule._fields)
    for antecedent, consequent, count, support, confidence, lift, leverage, conviction in rules:
        yield (
            f"{csv_cell(join(antecedent))},{csv_cell(join(consequent))},{count},"
            f"{support:.6g},{confidence:.6g},{lift:.6g},{leverage:.6g},{conviction:.6g}"
        )


def _comma_separated(lines: Iterable[str]) -> Iterator[str]:
    prefix = ""
    for line in lines:
        yield prefix + line
        prefix = ","


def _json_itemsets(itemsets: Itemsets) -> Iterator[str]:
    quoted_items = [json.dumps(item, ensure_ascii=False) for item in itemsets._items]
    for sets, counts in itemsets._levels:
        for items, count in zip(named_sets(quoted_items, sets), counts.tolist(), strict=True):
            yield f'{{"items": [{", ".join(items)}], "count": {count}}}'


def _json_rules(rules: Iterable[Rule]) -> Iterator[str]:
    for rule in rules:
        fields = rule._asdict()
        if math.isinf(rule.conviction):  # JSON has no infinity
            fields["conviction"] = None
        yield json.dumps(fields, ensure_ascii=False)


def as_json(itemsets: Itemsets, rules: Iterable[Rule] | None) -> Iterator[str]:
    """Yield one JSON object, with a line for each itemset and each rule."""
    yield f'{{"baskets": {itemsets.baskets}, "min_count": {itemsets.min_count}, "itemsets": ['
    yield from _comma_separated(_json_itemsets(itemsets))
    if rules is not None:
        yield '], "rules": ['
        yield from _comma_separated(_json_rules(rules))
    yield "]}"


WRITERS = {"text": as_text, "csv": as_csv, "json": as_json}
