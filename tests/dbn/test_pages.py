"""Pictures of several characters."""

import numpy as np
import pytest
from drawing import QUICK, picture, samples
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from manystream import DataError, dbn
from manystream.dbn.frame import Frame
from manystream.dbn.pages.lattice import Cutter
from manystream.dbn.pages.text import Extent, find_spaces
from manystream.kernels import cutouts
from manystream.kernels.cutouts import cpu as cutouts_cpu
from manystream.kernels.cutouts import reference as cutouts_reference
from manystream.kernels.seams import cpu as seams_cpu
from manystream.kernels.seams import reference as seams_reference

TEXT = "TOXZLO"
PITCH = 104  # of `picture`'s letters, which are 64 wide


@pytest.fixture(scope="module")
def model():
    images, labels = samples(500)
    return dbn.train(images, labels=labels, **QUICK | {"hidden": "160", "epochs": 40}).model


def written(*rows, pitch=PITCH, pen=7):
    """A sheet with these rows, in which a space leaves a place empty."""
    sheet = np.full((80 + 130 * len(rows), 120 + pitch * max(map(len, rows))), 255, np.uint8)
    for row, text in enumerate(rows):
        for place, letter in enumerate(text):
            corner = 60 + pitch * place, 60 + 130 * row
            sheet = np.minimum(sheet, picture(letter.strip(), sheet.shape[::-1], corner, pen=pen, seed=place + row))
    return Image.fromarray(sheet)


def drawn(image, shape, *places, **style):
    for place in places:
        getattr(ImageDraw.Draw(image), shape)(place, **style)
    return image


def boxed(inset):
    boxes = [(40 + PITCH * place + inset, 40, 40 + PITCH * (place + 1) - inset, 160) for place in range(6)]
    return drawn(written(TEXT), "rectangle", *boxes, outline=60, width=3)


def ruled(ink=70):
    return drawn(written(TEXT), "line", *[(0, y, 800, y) for y in (25, 120, 200)], fill=ink, width=2)


def in_shadow(image):
    y, x = np.indices(image.size[::-1])
    light = (0.95 - x / 3000) * np.where(x + y > 500, 0.6, 1)
    return (0.15 + np.asarray(image) / 300) * light + np.random.default_rng(0).normal(0, 0.01, light.shape)


PAGES = {
    "apart": lambda: written(TEXT),
    "with a thin pen": lambda: written(TEXT, pen=2),
    "touching": lambda: written(TEXT, pitch=66),
    "slanted": lambda: written(TEXT).transform(
        (800, 210), Image.Transform.AFFINE, (1, 0.3, -50, 0, 1, 0), fillcolor=255
    ),
    "turned": lambda: written(TEXT).rotate(6, Image.Resampling.BICUBIC, expand=True, fillcolor=255),
    "ruled": ruled,
    "ruled and turned": lambda: ruled(0).rotate(3, Image.Resampling.BICUBIC, fillcolor=255),
    "underlined": lambda: drawn(written(TEXT), "line", (40, 150, 690, 150), fill=0, width=3),
    "on a grid": lambda: drawn(ruled(150), "line", *[(x, 0, x, 300) for x in range(20, 740, 70)], fill=150, width=2),
    "in cells": lambda: boxed(0),
    "in boxes": lambda: boxed(5),
    "in boxes, in a shadow": lambda: in_shadow(boxed(5)),
    "light on dark": lambda: ImageOps.invert(ruled()),
}


@pytest.mark.parametrize("form", PAGES)
def test_a_row_is_read_in_any_form(model, form):
    assert model.read(PAGES[form]()).text == TEXT


def test_spaces_and_rows_survive(model):
    reading = model.read(written("TO XZ", "L", "ZX  TOL"))
    assert reading.text == "TO XZ\nL\nZX TOL"
    assert [character.row for character in reading.characters] == [0] * 4 + [1] + [2] * 5
    assert model.read(written("T", "X")).text == "T\nX"
    assert "\n" not in model.read(written("TO", "XZ"), line=True).text


def test_points_commas_and_minus_signs_survive_and_specks_do_not(model):
    sheet = drawn(written(" TOXZL"), "ellipse", (347, 130, 357, 140), (452, 128, 454, 130), (300, 20, 306, 26), fill=0)
    drawn(sheet, "line", (105, 100, 140, 100), (563, 134, 557, 160), fill=0, width=7)
    assert model.read(sheet).text == "-TO.XZ,L"
    assert model.read(drawn(written("O"), "ellipse", (30, 130, 40, 140), fill=0)).text == ".O"


def test_what_cannot_be_read_is_marked(model):
    scrawl = (np.random.default_rng(0).uniform(0, 1, (30, 2)) * (64, 80) + (164, 60)).ravel().tolist()
    reading = model.read(drawn(written("T X"), "line", scrawl, fill=0, width=7))
    assert (reading.text, [character.is_readable for character in reading.characters]) == ("T?X", [True, False, True])


@pytest.mark.parametrize("scale", [1, 9])
def test_boxes_are_in_the_pictures_own_pixels(model, scale):
    sheet = ImageOps.expand(written("TX", "OZ"), 10, 0)
    sheet = sheet.resize((scale * sheet.width, scale * sheet.height))
    for index, character in enumerate(model.read(sheet).characters):
        left, top = scale * (50 + PITCH * (index % 2)), scale * (50 + 130 * (index // 2))
        cell = ImageOps.invert(sheet.crop((left, top, left + scale * PITCH, top + scale * 120)))
        expected = np.add(cell.point(lambda ink: 255 * (ink > 96)).getbbox(), (left, top, left, top))
        np.testing.assert_allclose(character.box, expected, atol=2.5 * scale)


def test_a_model_that_has_not_learnt_non_characters_reads_characters_that_stand_apart():
    images, labels = samples(300)
    assert dbn.train(images, labels=labels, non_characters=False, **QUICK).model.read(ruled()).text == TEXT


def test_square_characters_keep_their_parts_together():
    def strokes(label, seed):
        across = np.linspace(14, 66, 3 if label in "川三" else 2) + np.random.default_rng(seed).uniform(-2, 2)
        image = drawn(Image.new("L", (80, 80), 255), "line", *[(x, 10, x, 70) for x in across], fill=0, width=6)
        return np.asarray(image).T if label in "二三" else np.asarray(image)

    labels = list("川三二儿") * 40
    images = np.stack([255 - np.asarray(Image.fromarray(strokes(*pair[::-1])).reduce(4)) for pair in enumerate(labels)])
    model = dbn.train(images, labels=labels, **QUICK | {"epochs": 60}).model
    for text in ("川", "三", "三川二川"):
        assert (
            model.read(np.pad(np.hstack([strokes(label, 0) for label in text]), 30, constant_values=255)).text == text
        )


def test_a_texture_is_refused_quickly(model):
    with pytest.raises(DataError, match="far more marks than a page"):
        model.read(1 - np.pad(np.tile(np.pad(np.ones((3, 3)), 4), (60, 60)), 20))


def test_narrow_characters_in_cells_get_no_space():
    cells = [
        Extent(1.6 * place - width / 2, 1.6 * place + width / 2, False) for place, width in enumerate([1, 1, 0.1, 0.1])
    ]
    assert not find_spaces([cells])[0].any()


def test_a_cutout_of_a_whole_character_is_framed_as_a_picture_of_it_is():
    frame, ink = Frame(28, 28, 20, (14.5, 14.5), by_mass=True), 255 - np.asarray(picture("L"))
    [framed] = Cutter(ink, 80, frame, are_square=False).lattice().frames(frame)
    assert np.corrcoef(framed.ravel(), frame.fit(ink).ravel())[0, 1] > 0.98


@given(st.integers(1, 9), st.integers(1, 20), st.integers(0, 1000))
def test_the_kernels_agree_with_their_references(height, width, seed):
    random = np.random.default_rng(seed)
    ink = random.integers(256, size=(height, width), dtype=np.uint8) * (random.random((height, width)) < 0.6)
    np.testing.assert_array_equal(seams_cpu.cheapest_paths(ink), seams_reference.cheapest_paths(ink))

    seams = random.integers(width + 1, size=(4, height), dtype=np.int32)
    corners = np.sort(random.integers((height + 1, width + 1), size=(5, 2, 2), dtype=np.int32), axis=1)
    placements = random.uniform((-3, -3, 0.3), (3, 8, 3), (5, 3)).astype(np.float32)
    chosen = cutouts.Cutouts(random.integers(4, size=(5, 2), dtype=np.int32), corners.reshape(5, 4), placements)
    actual, expected = np.full((2, 5, 6, 7), 99, np.uint8)
    cutouts_cpu.resample(ink, seams, chosen, actual)
    cutouts_reference.resample(ink, seams, chosen, expected)
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)
