import pytest
from damage import assert_survives_damage

from manystream import itemsets

TEXTS = {
    "fimi.dat": "1 2 3\n2 3\n1 3 4\n10 2\n",
    "baskets.csv": 'tea,milk\n"green tea",milk,jam\ntea\n',
    "long.csv": 'Sales\n\norder_id,product,note\n1,tea,"at the\ndoor"\n1,milk,\n2,tea,\nTotal,3,\n',
    "listed.csv": 'TID,Items\n1,"tea,milk"\n2,tea\n',
    "one-hot.csv": "customer,tea,milk\nann,1,1\nbob,1,0\ncy,True,False\n",
    "numbered.csv": "Item1;Item2;Item3\ntea;milk;\ntea;;\njam;tea;milk\n",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TEXTS)
def test_baskets(tmp_path, name):
    def use(path):
        found = itemsets.mine(path, 1)
        assert all(1 <= count <= found.baskets for _, count in found)

    (tmp_path / name).write_text(TEXTS[name])
    assert_survives_damage(tmp_path / name, use)
