"""Compares netc's images with Pillow's and torchvision's. tests/suite/photos.rs writes the cases.

images.py CHECK [SOURCE] DIRECTORY
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop


def write_formats(source: Path, directory: Path) -> None:
    """Saves a photograph in the formats that the published suites lack."""
    photo = Image.open(source).convert("RGB").resize((61, 47))
    grey_16_bit = Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257)
    rotation = Image.Exif()
    rotation[0x0112] = 6
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"]:
        for compression in ["raw", "tiff_lzw", "packbits", "tiff_adobe_deflate"]:
            photo.convert(mode).save(directory / f"{mode}-{compression}.tif", compression=compression)
    photo.convert("YCbCr").save(directory / "ycbcr.tif")
    grey_16_bit.save(directory / "deep.tif")
    grey_16_bit.save(directory / "deep.pgm")
    photo.convert("RGBA").save(directory / "lossless.webp", lossless=True)
    photo.convert("CMYK").save(directory / "cmyk.jpg")
    photo.save(directory / "rgb.jpg", keep_rgb=True)
    photo.save(directory / "two.jpg", "MPO", save_all=True, append_images=[photo.rotate(90)])
    for extension in ["webp", "gif", "ppm"]:
        photo.save(directory / f"plain.{extension}")
    for extension in ["webp", "png", "tif"]:
        photo.save(directory / f"turned.{extension}", exif=rotation)
    photo.save(directory / "plain.jpg")
    jpeg = (directory / "plain.jpg").read_bytes()
    (directory / "trailing.jpg").write_bytes(jpeg + b"a phone's video" * 20)
    (directory / "padded.jpg").write_bytes(jpeg.replace(b"\xff\xdb", b"\0\0\0\0\0\xff\xdb", 1))


def check_colours(directory: Path) -> None:
    """N.rgb holds netc's pixels for file N of files.json."""
    mismatches = []
    for index, (path, width, height) in enumerate(json.loads((directory / "files.json").read_text())):
        image = Image.open(path)
        lossy = image.format in ("JPEG", "MPO") or Path(path).name in ("plain.webp", "turned.webp")
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I"):  # Pillow would clip these.
            is_transparent = np.asarray(image) == image.info.get("transparency", -1)
            image = Image.fromarray(np.where(is_transparent, 128, np.asarray(image) / 257).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128)), image.convert("RGBA"))
        assert image.size == (width, height), path
        actual = np.fromfile(directory / f"{index}.rgb", np.uint8).reshape(height, width, 3)
        error = np.abs(actual.astype(int) - np.asarray(image.convert("RGB")))
        if error.max() > (8 if lossy else 1) or error.mean() > 1:
            mismatches.append(f"{path}: {error.mean():.2f} on average, {error.max()} at most")
    assert not mismatches, "\n".join(mismatches)


def check_cropping(source: Path, directory: Path) -> None:
    """The exported `preprocess` produces the same input as `netc record`."""
    module = runpy.run_path(str(directory / "module/model.py"))
    names = (directory / "out/images.txt").read_text().splitlines()
    images = torch.stack([module["preprocess"](Image.open(source / name)) for name in names])
    eye = module["load"]().eye
    recorded = torch.from_numpy(np.load(directory / "out/eye.npy")).reshape(images.shape)
    error = 255 * (recorded - eye(images)).abs() * eye.deviation[:, None, None]
    assert error.max() < 3.5 and error.mean() < 0.5, (error.max(), error.mean())


def check_windows(directory: Path) -> None:
    """Random windows of a 250x180 image are distributed as torchvision's."""
    torch.manual_seed(0)
    actual, image = np.array(json.loads((directory / "windows.json").read_text())), torch.empty(3, 180, 250)
    expected = np.array([RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3]) for _ in actual])
    for name, actual_values, expected_values in zip(["top", "left", "height", "width"], actual.T, expected.T):
        assert ks_2samp(actual_values, expected_values).statistic < 0.06, (
            name,
            actual_values.mean(),
            expected_values.mean(),
        )


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
