import io
import struct
import zlib

import numpy as np
import pytest
from drawing import STROKES, picture, samples
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont, ImageOps

from manystream import InputError, dbn
from manystream.dbn.borders import bare_sheet
from manystream.dbn.frame import Frame
from manystream.dbn.ink import ink_of


@pytest.fixture(scope="module")
def model(recognizer_file):
    return dbn.load(recognizer_file)


def saved(image, file_format="PNG", **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return io.BytesIO(file.getvalue())


def turned(letter):
    (exif := Image.Exif())[0x112] = 6
    return saved(picture(letter).rotate(90, expand=True), "JPEG", exif=exif)


def badly_lit(letter):
    grain = np.random.default_rng(0).normal(0, 3, (150, 200))
    return np.asarray(picture(letter, paper=230, ink=60)) * np.linspace(1, 0.5, 200) + grain


def specked(letter):
    (image := picture(letter, (400, 300))).paste(0, (380, 280, 383, 283))
    return image


def ruled(image):
    for height in range(10, image.height, 40):
        ImageDraw.Draw(image).line((0, height, image.width, height), 90, 2)
    return image


def bordered(image, *borders):
    for width, colour in borders:
        image = ImageOps.expand(image, width, colour)
    return image


FORMS = {
    "light on dark": lambda letter: saved(picture(letter, paper=0, ink=255)),
    "blue on cream": lambda letter: saved(
        picture(letter, paper=(250, 240, 210), ink=(30, 40, 160), mode="RGB"), "JPEG"
    ),
    "pencil": lambda letter: saved(picture(letter, paper=200, ink=160)),
    "black on nothing": lambda letter: saved(picture(letter, paper=(0, 0, 0, 0), ink=(0, 0, 0, 255), mode="RGBA")),
    "white on nothing": lambda letter: saved(picture(letter, paper=(255, 0), ink=(255, 255), mode="LA")),
    "palette": lambda letter: saved(picture(letter).convert("P"), "GIF", transparency=255),
    "16 bits": lambda letter: saved(Image.fromarray(np.asarray(picture(letter)).astype(np.uint16) * 257)),
    "1 bit": lambda letter: saved(picture(letter).convert("1"), "TIFF"),
    "CMYK": lambda letter: saved(picture(letter).convert("CMYK"), "JPEG"),
    "a large photo": lambda letter: saved(picture(letter, (4000, 3000), (2500, 1200), 800, 90), "JPEG"),
    "floats": lambda letter: np.asarray(picture(letter).convert("RGB")) / 255,
    "turned by EXIF": turned,
    "badly lit": badly_lit,
    "with a speck": specked,
    "LAB": lambda letter: saved(Image.merge("LAB", [picture(letter), *[picture("", paper=128)] * 2]), "TIFF"),
    "a border of one pixel": lambda letter: saved(bordered(picture(letter), (1, 0)), "JPEG"),
    "a wide red border": lambda letter: bordered(picture(letter).convert("RGB"), (70, "red")),
    "a border on two sides": lambda letter: bordered(picture(letter), ((4, 0, 0, 15), 40)),
    "a white border on black": lambda letter: bordered(picture(letter, paper=0, ink=255), (6, 255)),
    "two borders around pencil": lambda letter: bordered(picture(letter, paper=230, ink=170), (10, 150), (2, 0)),
    "a border that it touches": lambda letter: bordered(picture(letter, corner=(80, 0)), (5, 0)),
    "badly lit, with a border": lambda letter: np.pad(badly_lit(letter), 5),
    "askew on a black lid": lambda letter: picture(letter).rotate(1.5, Image.Resampling.BICUBIC, expand=True),
    "a frame": lambda letter: bordered(picture(letter), (2, 0), (6, 255)),
    "ruled": lambda letter: ruled(picture(letter)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_any_form_gives_the_clean_ones_frame(model, form):
    clean, altered = (model.normalize(image).astype(float) for image in (picture("L"), FORMS[form]("L")))
    assert np.corrcoef(clean.ravel(), altered.ravel())[0, 1] > 0.95
    assert model.recognize(FORMS[form]("Z"))[0].label == model.read(FORMS[form]("Z")).text == "Z"


@given(st.sampled_from(list(STROKES)), st.integers(30, 200), st.integers(30, 150), st.floats(0.02, 0.16))
def test_place_size_and_pen_do_not_matter(model, letter, side, corner, pen):
    image = picture(letter, (400, 400), (corner, 180 - corner), side, max(1, round(pen * side)))
    candidates = model.recognize(image, top=9)
    assert candidates[0].label == model.read(image).text == letter
    assert sum(candidate.probability for candidate in candidates) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("margin", [0, 1, 5, 30])
@pytest.mark.parametrize("pen", [2, 9, 25])
def test_no_stroke_is_taken_for_a_border(margin, pen):
    (enclosed := picture("T", (100, 100), (30, 25), 50, min(pen, 9))).paste(0, (20, 85, 80, 90))
    drawn = [picture(letter, (300, 300), (90, 90), pen=pen) for letter in STROKES]
    for image in drawn + [bordered(enclosed, (max(pen, 7), 0))] * (margin > 0):  # as 国 has an outline
        close = image.crop(ImageOps.invert(image).getbbox())
        grey = np.asarray(bordered(close, (margin, 255))) / 255
        np.testing.assert_array_equal(bare_sheet(grey), grey)


@pytest.mark.parametrize("character", "B8")
def test_a_bold_character_is_not_taken_for_a_dark_sheet(character):
    fonts = pytest.importorskip("matplotlib").get_data_path()
    font = ImageFont.truetype(f"{fonts}/fonts/ttf/DejaVuSans-Bold.ttf", 48)
    ImageDraw.Draw(image := Image.new("L", (70, 76), 255)).text((35, 38), character, 0, font, "mm")
    grey = np.asarray(image) / 255
    np.testing.assert_array_equal(bare_sheet(grey), grey)


def test_writing_in_a_shadow_is_kept(model):
    shade = np.where(np.arange(760) < 200, 0.6, 1)
    assert bare_sheet(np.asarray(picture("TOXZLL", (760, 140))) / 255 * shade).shape == (140, 760)


def test_a_very_long_stroke(model):
    (image := Image.new("L", (30_000, 60), 255)).paste(0, (3000, 25, 27_000, 35))
    assert model.normalize(image).any(axis=0).sum() > 10


def test_the_frame_is_measured_from_the_data():
    frame = Frame(24, 30, 16, (11, 17), by_mass=True)
    measured = Frame.of(np.stack([frame.fit(image) for image in samples(50)[0]]))
    assert measured.by_mass
    assert (measured.box, *measured.centre) == pytest.approx((16, 11, 17), abs=0.6)


def test_a_line_on_ruled_paper_with_a_border(model):
    assert model.read(bordered(ruled(picture("TOXZLL", (760, 140))), (3, 0))).text == "TOXZLL"


def bomb():
    raw = bytearray(saved(picture("L")).getvalue())
    raw[16:24] = struct.pack(">II", 60_000, 60_000)
    raw[29:33] = struct.pack(">I", zlib.crc32(raw[12:29]))
    return raw


GRAIN = np.random.default_rng(0).normal(200, 4, (90, 90)).astype(np.uint8)
BAD = {
    "blank": saved(Image.new("L", (50, 50), 255)).getvalue(),
    "is blank": saved(Image.new("RGBA", (50, 50))).getvalue(),
    "too faint": saved(Image.fromarray(GRAIN)).getvalue(),
    "the image is blank": saved(Image.new("L", (1, 1))).getvalue(),
    "blank, or": saved(bordered(picture(""), (1, 0))).getvalue(),
    "several pages": saved(picture("L"), "TIFF", save_all=True, append_images=[picture("T")]).getvalue(),
    "not an image": b"hello",
    "cut short": saved(picture("L")).getvalue()[:200],
    "decompression bomb": bomb(),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_picture_is_named(tmp_path, model, cause):
    (path := tmp_path / "bad.png").write_bytes(BAD[cause])
    with pytest.raises(InputError, match=rf"bad\.png: .*{cause}"):
        ink_of(path)
    with pytest.raises(InputError, match=rf"bad\.png: .*{cause}"):
        model.read(path)
