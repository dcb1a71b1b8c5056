import pytest

from manystream import itemsets
from manystream.runtime.errors import InputError

EXPECTED = [(("green tea",), 2), (("milk",), 2), (("green tea", "milk"), 1)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("green tea,milk\ngreen tea\nmilk", {}),
        ('\ufeff"green tea"; milk;\r\n\r\ngreen tea;;\r\n;;\r\nmilk;milk;\r\n', {}),
        ("milk\tgreen tea\ngreen tea\nmilk\n", {}),
        ("milk/green tea\ngreen tea\nmilk\n", {"separator": "/"}),
        ("Sales\n\nDate,Transaction_ID,Item\nx,1,milk\nx,2,green tea\nx,1,green tea\nx,3,milk\n", {}),
        ("1,milk\n2,green tea\n1,green tea\n3,milk\n", {"layout": "long"}),
        ("what,who\nmilk,1\ngreen tea,2\ngreen tea,1\nmilk,3\n", {"basket_column": "Who"}),
        ("Sales,,\n,milk,green tea\n0,True,True\n1,False,True\n2,True,False\n", {}),
        ('order_id,product,note\n1,green tea,"leave at\ndoor, thanks"\n1,milk,\n2,green tea,\n3,milk,\n', {}),
        ("Who,Day,Item\n7,1,milk\n7,1,green tea\n7,2,green tea\n8,1,milk\n", {"basket_column": "who,day"}),
        ("user_id,item\n1,milk\n2,green tea\n1,green tea\n3,milk\n", {}),
        ("order,item,price\n1,milk,1\n2,green tea,2\n1,green tea,2\n3,milk,1\nTotal,,6\n", {}),
        ('TID,Items\nT1,"milk, green tea"\nT2,green tea\nT3,milk\n', {}),
        ("TID,Items\nT1,milk,green tea\nT2,green tea\nT3,milk\n", {}),
        ("Item1;Item2;Item3\ngreen tea;milk;\ngreen tea;;\nmilk\n", {}),
        ("Item(s),Item 1,Item 2\n2,green tea,milk\n1,green tea,\n1,milk,\n", {}),
        (",0,1\n0,green tea,milk\n1,green tea,\n2,milk,\n", {}),
        ("0,1\ngreen tea,milk\ngreen tea,\nmilk,\n", {}),
        ('Products\n"green tea,milk"\ngreen tea\nmilk\n', {}),
        ("sep=;\n```\ngreen tea;milk\ngreen tea\nmilk\n```\n", {}),
        ('"green\ntea",milk\ngreen tea\nmilk\n', {}),
        ("customer,green tea,milk\nann,1,1\nbob,1,0\ncy,0,1\n", {}),
        ("customer,green tea,milk,note\n1,y,y,late\n2,y,,\n3,n,y,ring twice\n", {}),
        ("milk,green tea\nt,t\n?,t\nt,?\n", {}),
        ("milk;green tea\n1;1E+00\n0,0;1\n1;0\n", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*left out")
def test_layouts(text, options, tmp_path):
    (path := tmp_path / "baskets").write_bytes(text.encode())
    found = itemsets.mine(path, 1, **options)
    assert (list(found), found.baskets) == (EXPECTED, 3)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n \n", {}, "holds no baskets"),
        ("order,item\n1,a\n2\n", {}, "line 3: has no basket and item"),
        ("a,b\n1,0\n1,n/a\n", {}, "line 3: is not 2 values of 0 or 1"),
        ("order,item\n1,a\n,b\n", {}, "line 3: names no basket"),
        ("order,item\n1,a\n1,b,c\n", {}, "line 3: has 3 values, not 2"),
        ("Member_number,Date,itemDescription\n11,01-03-2020,bread\n11,01-03-2020,milk\n", {}, "--basket-column"),
        ("who,what\n1,bread\n1,milk\n", {}, "--basket-column"),
        ("1,bread\n1,milk\n", {}, "--basket-column"),
        ("1,0,1\n0,1,1\n", {}, "rows of 0 and 1, and no header"),
        ("tea,milk\n2,0\n3,5\n", {}, "is a table"),
        ("a,b\n1,0\n", {"item_column": "c"}, "has no column 'c'"),
    ],
)
def test_bad_files(text, options, message, tmp_path):
    (path := tmp_path / "baskets").write_text(text)
    with pytest.raises(InputError, match=message):
        itemsets.mine(path, 1, **options)


def test_accents_count_alike_however_they_are_encoded(tmp_path):
    (path := tmp_path / "baskets").write_text("caf\u00e9\ncafe\u0301\n", encoding="utf-8")
    assert list(itemsets.mine(path, 1)) == [(("caf\u00e9",), 2)]


@pytest.mark.parametrize(
    "text",
    [
        "0 1 2 3\n1 2 3 4\n2 3 4 5\n",
        "0,1,2,3\n1,2,3,4\n2,3,4,5\n",
        "item1,item2\nitem2,item3\nitem1,item3\n",
        "tea\nbread,milk,eggs\nproduct,tea\nmilk,tea\n",
        "cola 330 ml,tea\ncola 330 ml,7 up\n",
        "the order of the item\nis not known\n",
        "a,b\nf,g\nt,a\n",
        "tea,milk\nTotal,12\n",
        "item1,item2\nitem3,item4\nitem5\n",
        "SKU17,SKU52\nSKU31,SKU48,SKU17\nSKU52,SKU95\n",
        "SKU17,SKU52\nSKU31,SKU48\nSKU77,SKU95\n",
        "product_17 product_52\ntea milk\nmilk\n",
    ],
)
def test_baskets_that_resemble_a_table(text, tmp_path):
    (path := tmp_path / "baskets").write_text(text)
    baskets = [line.split("," if "," in text else " ") for line in text.splitlines()]
    assert list(itemsets.mine(path, 1)) == list(itemsets.mine(baskets, 1))


@pytest.mark.parametrize(
    "text",
    [
        "101,102\n1,1\n1,0\n0,0\n",
        ",101,102\n0,True,True\n1,True,False\n2,False,False\n",
        "customer,101,102\n7,1,1\n8,1,0\n9,0,0\n",
    ],
)
@pytest.mark.parametrize("options", [{}, {"layout": "one-hot"}])
def test_a_one_hot_table_whose_items_are_numbers(text, options, tmp_path):
    (path := tmp_path / "baskets").write_text(text)
    found = itemsets.mine(path, 1, **options)
    assert (list(found), found.baskets) == ([(("101",), 2), (("102",), 1), (("101", "102"), 1)], 3)


def test_a_long_table_that_is_sorted_by_its_items_keeps_their_commas(tmp_path):
    rows = [f'{order},"salt, fine"\n' for order in range(300)]
    (path := tmp_path / "baskets").write_text("".join(["order,products\n", *rows, "1,tea\n"]))
    assert list(itemsets.mine(path, 1, max_length=1)) == [(("salt, fine",), 300), (("tea",), 1)]
