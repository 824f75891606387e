"""Any photo as an upright JPEG that TensorFlow decodes."""

import io
from dataclasses import dataclass

from PIL import ExifTags, Image, UnidentifiedImageError

from cloudtrain.dataset.model import BadInputError, Size

LARGEST = 256 << 20
# Below the size at which Pillow warns of a decompression bomb.
_MOST_PIXELS = 80_000_000
_LONGEST_SIDE = 65_500
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"the photo is over {_MOST_PIXELS // 10**6} megapixels or too long. Cut it into tiles."


@dataclass(slots=True)
class Shape:
    size: Size  # upright
    orientation: int  # EXIF's, of the original; 1 is upright


def inspect(data: bytes) -> tuple[Shape, bytes | None]:
    """The photo's shape, and a JPEG to use instead if `data` won't do."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            return _inspect(image)
    except Image.DecompressionBombError as error:
        raise BadInputError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        raise BadInputError(
            "not a kind of photo that can be read. Save it as JPEG or PNG."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadInputError(f"the photo is damaged ({error}). Copy it again.") from error


def _inspect(image: Image.Image) -> tuple[Shape, bytes | None]:
    size = image.size
    if size[0] * size[1] > _MOST_PIXELS or max(size) > _LONGEST_SIDE:
        raise BadInputError(_TOO_LARGE)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    orientation = int(orientation) if orientation in _TURNS else 1
    if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L") and orientation == 1:
        # A file that was cut short would end the training. The smallest decode finds that out.
        image.draft("L", (1, 1))
        image.load()
        return Shape(size, 1), None
    upright = _eight_bit(image)
    # Pillow turns a TIFF as it loads it.
    if orientation != 1 and image.format != "TIFF":
        upright = upright.transpose(_TURNS[orientation])
    jpeg = io.BytesIO()
    upright.save(jpeg, "JPEG", quality=95, subsampling=0, comment=b"")
    return Shape(upright.size, orientation), jpeg.getvalue()


def _eight_bit(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit photo white.
        image = image.convert("I" if image.mode != "F" else "F")
        white = 1 if image.mode == "F" else 65535
        return image.point(lambda value: value * (255 / white) + 0.5).convert("L")
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
