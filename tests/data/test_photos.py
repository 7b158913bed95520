import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from unsee import InputError
from unsee.data.everyday import everyday_photos
from unsee.data.photos import Photo, find_photos, folders_for


def reopened(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return Photo(tmp_path / name).open()


@pytest.mark.parametrize("name", ["a.JPG", "a.jpeg", "a.Png", "a.webp", "a.bmp", "a.TIFF", "a.gif"])
def test_every_format_is_found_and_read(tmp_path, name):
    image = reopened(tmp_path, Image.new("RGB", (16, 16), (200, 40, 40)), name)
    assert image.getpixel((8, 8)) == pytest.approx((200, 40, 40), abs=4)
    assert find_photos(tmp_path) == [Photo(tmp_path / name)]


def test_heic_is_read():
    image = Photo(Path(__file__).with_name("red.heic")).open()
    assert image.getpixel((8, 8)) == pytest.approx((200, 40, 40), abs=6)


def palette_with_a_clear_colour():
    image = Image.new("P", (4, 4), 0)
    image.putpalette([0, 0, 0])
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("image", "name", "pixel"),
    [
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "a.png", (255, 255, 255)),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 128)), "a.png", (255, 127, 127)),
        (Image.new("LA", (4, 4), (0, 0)), "a.png", (255, 255, 255)),
        (palette_with_a_clear_colour(), "a.png", (255, 255, 255)),
        (Image.new("L", (4, 4), 90), "a.png", (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 90 * 257, np.uint16)), "a.png", (90, 90, 90)),
        (Image.fromarray(np.full((4, 4), 90 * 257, np.uint16)), "a.tif", (90, 90, 90)),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "a.jpg", (0, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb_over_white(tmp_path, image, name, pixel):
    assert reopened(tmp_path, image, name).getpixel((1, 1)) == pytest.approx(pixel, abs=2)


def test_orientation_6_is_turned_upright(tmp_path):
    image, exif = Image.new("RGB", (32, 16), "white"), Image.Exif()
    image.paste("black", (0, 0, 16, 16))
    exif[0x0112] = 6
    upright = reopened(tmp_path, image, "a.jpg", exif=exif)
    assert upright.size == (16, 32)
    assert upright.getpixel((8, 4))[0] < 10 < 245 < upright.getpixel((8, 28))[0]


def test_stray_files_are_skipped_and_folders_are_nested(tmp_path):
    for name in ("b/c/a.jpg", "z.png", ".DS_Store", "._x.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".cache/a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [photo.path for photo in find_photos(tmp_path)] == [tmp_path / "b/c/a.jpg", tmp_path / "z.png"]


def test_a_folder_matches_its_name_however_it_is_spelt(tmp_path):
    for name in ("Soccer_Ball", "cafe\u0301", "ball", "inside"):
        (tmp_path / name).mkdir()
    assert folders_for("soccer ball", tmp_path) == [tmp_path / "Soccer_Ball"]
    assert folders_for("Café", tmp_path) == [tmp_path / "cafe\u0301"]
    assert folders_for("../ball", tmp_path / "inside") == []


def test_a_cut_off_jpeg_is_named(tmp_path):
    Image.effect_noise((200, 200), 60).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="cut.jpg is damaged or cut off"):
        Photo(path).open()


@pytest.mark.parametrize("side", [16_000, 22_361, 100_000])
def test_a_huge_png_is_refused_from_its_header(tmp_path, side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (path := tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with pytest.raises(InputError, match="huge.png is over the limit of 250 megapixels"):
        Photo(path).open()


@pytest.mark.parametrize("name", ["a.jpg", "a.HEIC"])
def test_what_is_no_photo_is_named(tmp_path, name):
    (tmp_path / name).write_text("hello")
    with pytest.raises(InputError, match=f"{name} is not a photo"):
        Photo(tmp_path / name).open()


def test_the_everyday_photos_need_no_download():
    assert {photo.open().mode for photo in everyday_photos()} == {"RGB"}
