import gzip
import io

import numpy as np
import pandas as pd
import pytest
from drawing import QUICK, gnt, idx, samples
from PIL import Image
from scipy import sparse

from manystream import InputError, ManystreamError, dbn
from manystream.dbn.data.sets import read_set

IMAGES, LETTERS = samples(15)
NUMBERS = np.arange(15) % 5
FLAT, TEXTS = IMAGES.reshape(15, -1), list(map(str, NUMBERS))


def written(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def table(*columns, **options):
    return written(np.savetxt, np.column_stack(columns), **{"fmt": "%d", "delimiter": ",", "comments": ""} | options)


def frame(**options):
    return pd.DataFrame(FLAT / 255).assign(Label=NUMBERS).to_csv(**options).encode()


CLEAN = table(NUMBERS, FLAT)
WITH_LABELS = {
    "label first": CLEAN,
    "label last": table(FLAT, NUMBERS),
    "header": table(NUMBERS, FLAT, header=",".join(["label", *(f"pixel{index}" for index in range(400))])),
    "title, mark, CRLF, blank rows": b"\xef\xbb\xbfMy digits\r\n\r\n" + CLEAN.replace(b"\n", b"\r\n\r\n"),
    "tabs": CLEAN.replace(b",", b"\t"),
    "savetxt": written(np.savetxt, np.column_stack([NUMBERS, FLAT])),
    "pandas": frame(),
    "pandas with no names": pd.DataFrame(np.column_stack([NUMBERS, FLAT])).to_csv(index=False).encode(),
    "decimal commas": frame(sep=";", decimal=",", index=False),
    "dark on light": table(NUMBERS, 255 - FLAT),
    "Keras": written(np.savez, x_train=IMAGES, y_train=NUMBERS, x_test=IMAGES[:1], y_test=NUMBERS[:1]),
    "one-hot": written(np.savez_compressed, IMAGES[:, None] / 127.5 - 1, np.eye(5)[NUMBERS]),
}


@pytest.mark.parametrize("form", WITH_LABELS)
def test_one_file_in_any_form_gives_the_same_set(tmp_path, form):
    (path := tmp_path / "set").write_bytes(WITH_LABELS[form])
    image_set = read_set(path, None, "train", {})
    np.testing.assert_array_equal(image_set.array, IMAGES)
    assert image_set.labels == TEXTS


QMNIST = np.column_stack([NUMBERS, *(np.arange(15) + 100 * column for column in range(7))])
LABELS = {
    "IDX": idx(NUMBERS),
    "NumPy": written(np.save, NUMBERS * 1.0),
    "lines": b"Label\n" + table(NUMBERS),
    "Kaggle": table(np.arange(15) + 1, NUMBERS, header="ImageId,Label"),
    "pandas": pd.Series(NUMBERS).to_csv().encode(),
    "QMNIST": b"\0\0\x0c\2" + np.array([15, 8, *QMNIST.flat], ">i4").tobytes(),
    "QMNIST as text": table(QMNIST, delimiter="\t"),
    "KMNIST": written(np.savez_compressed, NUMBERS.astype(np.uint8)),
}


@pytest.mark.parametrize("images", [idx(IMAGES), written(np.save, np.asfortranarray(FLAT)), table(FLAT)], ids=range(3))
@pytest.mark.parametrize("labels", LABELS)
def test_images_and_labels_in_two_files(tmp_path, images, labels):
    (tmp_path / "x.gz").write_bytes(gzip.compress(images))
    (tmp_path / "y").write_bytes(LABELS[labels])
    image_set = read_set(tmp_path / "x.gz", tmp_path / "y", "train", {})
    np.testing.assert_array_equal(image_set.array, IMAGES)
    assert image_set.labels == TEXTS


def test_emnist_is_turned_upright_and_its_labels_are_found_and_mapped(tmp_path):
    (path := tmp_path / "emnist-balanced-train-images-idx3-ubyte").write_bytes(idx(IMAGES.swapaxes(1, 2)))
    (tmp_path / "emnist-balanced-train-labels-idx1-ubyte").write_bytes(idx(NUMBERS))
    (tmp_path / "emnist-balanced-mapping.txt").write_text("".join(f"{n} {ord(c)}\n" for n, c in enumerate("LOTXZ")))
    image_set = read_set(path, None, "train", {})
    np.testing.assert_array_equal(image_set.array, IMAGES)
    assert image_set.labels == LETTERS


def test_the_labels_of_qmnist_and_kmnist_are_found_beside_the_images(tmp_path):
    (tmp_path / "qmnist-train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "qmnist-train-labels-idx2-int.gz").write_bytes(gzip.compress(LABELS["QMNIST"]))
    np.savez_compressed(tmp_path / "kmnist-train-imgs.npz", IMAGES)
    (tmp_path / "kmnist-train-labels.npz").write_bytes(LABELS["KMNIST"])
    for name in ("qmnist-train-images-idx3-ubyte.gz", "kmnist-train-imgs.npz"):
        assert read_set(tmp_path / name, None, "train", {}).labels == TEXTS


def test_any_character_is_a_label(tmp_path):
    characters = list('y,;"#-?|.,,,,,0')
    (tmp_path / "y").write_text("\n".join(characters))
    assert read_set(IMAGES, tmp_path / "y", "train", {}).labels == characters


def test_oblong_rows_need_their_shape():
    rows = IMAGES[:, :, 1:].reshape(15, -1)
    np.testing.assert_array_equal(read_set(rows, None, "train", {"shape": "20x19"}).array, IMAGES[:, :, 1:])
    with pytest.raises(InputError, match="--shape"):
        read_set(rows, None, "train", {})


def test_folders_and_gnt_files_train(tmp_path):
    images, letters = samples(200)
    labels = [dict(zip("LOTXZ", "乚口丁乂乙", strict=True))[letter] for letter in letters]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := tmp_path / "pictures" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(255 - image).resize((50 + index % 7, 50)).save(folder / f"{index}.{['PNG', 'jpg'][index % 2]}")
    (folder / "Thumbs.db").write_bytes(b"x")
    (folder / "._0.png").write_bytes(b"x")
    (tmp_path / "records").mkdir()
    (tmp_path / "records/a.gnt").write_bytes(gnt(images[:90, :, 1:], labels[:90]))
    (tmp_path / "records/b.GNT").write_bytes(gnt(images[90:], labels[90:]))
    for source, other in (("pictures", "records/a.gnt"), ("records", "pictures")):
        model = dbn.train(tmp_path / source, **QUICK).model
        assert model.labels == sorted(set(labels))
        assert model.evaluate(tmp_path / other).error_rate < 0.03


ROWS = CLEAN.splitlines(keepends=True)
BAD = [
    ("x", idx(IMAGES)[:-1], "cut short"),
    ("x", idx(IMAGES)[:9], "cut short"),
    ("x", idx(IMAGES) + b"\0", "more than the 15"),
    ("x", b"\0\0\x08\3" + b"\x7f\0\0\0" * 3, "decompression bomb"),
    ("x", idx(NUMBERS), "not images"),
    ("x", idx(IMAGES), "no labels"),
    ("x", idx(0 * IMAGES), "blank"),
    ("x", idx(IMAGES[:0]), "no images"),
    ("x.gz", gzip.compress(CLEAN)[:-30], "cannot be decompressed"),
    ("x", b"", "no rows"),
    ("x", table(0 * NUMBERS + 7, FLAT, header="label" + ",p" * 400), "every image has the label '7'"),
    ("x", b"".join([*ROWS[:3], b"1,2,3\n", *ROWS[3:]]), "line 4: has 3 values"),
    ("x", b"".join([*ROWS[:3], ROWS[3].replace(b",0", b",?", 1)]), "line 4, column 2: '\\?'"),
    ("x", b"".join([*ROWS[:3], ROWS[3].replace(b",0", b",nan", 1)]), "line 4, column 2: 'nan' is a missing"),
    ("x", written(np.save, np.where(np.arange(15)[:, None] == 3, np.nan, FLAT)), "image 4: .*NaN"),
    ("x", CLEAN.replace(b",0", b",n/a", 1), "line 1, column 2: 'n/a'"),
    ("x", CLEAN.replace(b",0", b",", 1), "line 1, column 2: ''"),
    ("x", written(np.save, np.array([{}, {}])), "pickled"),
    ("x", written(np.save, IMAGES)[:-5], "cut short"),
    ("x", written(np.savez, x=IMAGES)[:-5], "not a whole"),
    ("x", written(sparse.save_npz, sparse.csr_array(FLAT)), "holds a sparse matrix"),
    ("x", written(np.savez, pictures=IMAGES), "no array named"),
    ("x", written(np.savez, x=IMAGES, y=NUMBERS[1:]), "14 labels for the 15 images"),
    ("x.gnt", gnt(IMAGES, LETTERS)[:-1], "cut short"),
    ("x.gnt", b"\1" + gnt(IMAGES, LETTERS), "sample 1: its size"),
    ("x.gnt", b"", "no samples"),
    ("x.png", b"", "is one picture"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_a_bad_set_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ManystreamError, match=f"{name}[:,].*{cause}"):
        dbn.train(tmp_path / name, **QUICK)
