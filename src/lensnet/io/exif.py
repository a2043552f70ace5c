"""What a camera noted in a file beside its pixels."""

from pathlib import Path

import numpy as np

from lensnet.io.files import PathLike

_EXIF_IFD, _EXPOSURE_TIME, _ISO = 0x8769, 0x829A, 0x8827


def exposure_tag(path: PathLike) -> float:
    """Exposure time in seconds, times the ISO speed if that is given. 0 if the file does not say."""
    import PIL.Image

    try:
        with Path(path).open("rb") as file:
            exif = PIL.Image.Exif()
            if file.read(2) in (b"II", b"MM"):  # TIFF and DNG are laid out as EXIF is; Pillow cannot open them all
                file.seek(0)
                exif.load_from_fp(file)
            else:  # `getexif` would decode a whole PNG
                exif.load(PIL.Image.open(file, formats=["JPEG", "PNG", "WEBP"]).info.get("exif", b""))
            tags = {**exif, **exif.get_ifd(_EXIF_IFD)}
        exposure = float(tags[_EXPOSURE_TIME]) * (float(np.ravel(tags.get(_ISO, 1))[0]) or 1)
    except Exception:  # a tag is only a hint, and the reader names a damaged file
        return 0.0
    return exposure if 0 < exposure < np.inf else 0.0
