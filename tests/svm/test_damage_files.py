import pytest
from damage import assert_survives_damage

from manystream import svm
from manystream.svm.prediction import predict_file

TEXTS = {
    "pairs.txt": "# made by hand\n" + "".join(f"{n % 2} qid:1 1:{n}.5 {n + 2}:-1e-2\n" for n in range(8)),
    "named.csv": "id,age,note,spend,label\n"
    + "".join(f'{n},{n}0,"a, {n}","1,{n}00.5",{"ab"[n % 2]}\n' for n in range(8)),
    "bare.tsv": "".join(f"{n}.5\t{n * n}\t{n % 2}\n" for n in range(8)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TEXTS)
def test_samples(tmp_path, name):
    def use(path):
        predicted = predict_file(first, path, False)
        assert set(predicted.labels.tolist()) <= set(first.classes.tolist())
        model = svm.train(path, max_iterations=100).model
        assert len(predict_file(model, path, False).labels)

    (tmp_path / name).write_text(TEXTS[name])
    first = svm.train(tmp_path / name).model
    assert_survives_damage(tmp_path / name, use)


def test_sample_weights(tmp_path):
    def use(path):
        assert svm.train(tmp_path / "data", weights=path, max_iterations=100).support_vectors <= 8

    (tmp_path / "data").write_text(TEXTS["pairs.txt"])
    (tmp_path / "weights").write_text("weight\n" + "1\n0.5\n" * 4)
    assert_survives_damage(tmp_path / "weights", use)
