import pytest
from damage import assert_survives_damage
from drawing import picture
from PIL import Image, ImageOps

from manystream import dbn


@pytest.mark.parametrize(
    ("ending", "mode"),
    [("png", "P"), ("jpg", "RGB"), ("bmp", "1"), ("gif", "L"), ("tif", "F"), ("webp", "RGBA"), ("pgm", "L")],
)
def test_pictures(tmp_path, recognizer_file, ending, mode):
    def use(path):
        for character in model.read(path, top=5).characters:
            assert 0 <= sum(candidate.probability for candidate in character.candidates) <= 1 + 1e-4
        assert sum(candidate.probability for candidate in model.recognize(path, top=5)) == pytest.approx(1, abs=1e-4)

    model = dbn.load(recognizer_file)
    (exif := Image.Exif())[0x112] = 3
    image = ImageOps.expand(picture("T", (30, 30), (8, 6), 18, 2), 1)
    image.convert(mode).save(path := tmp_path / f"a.{ending}", exif=exif)
    assert_survives_damage(path, use)
