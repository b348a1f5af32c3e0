"""Text files as editors and spreadsheets save them."""

import math
import re
from pathlib import Path

from charset_normalizer import from_bytes

from kernelgold.system.errors import Refusal

_LARGEST = 32 << 20
# The likeliest first. A sheet of numbers is too short for the library to tell by its language.
_ENCODINGS = ["ascii", "utf_8", "gb18030", "cp1252", "utf_16", "utf_32", "utf_16_le", "utf_16_be"]


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise Refusal(f"{path} is no file" if path.exists() else f"{path} does not exist")
    if (size := path.stat().st_size) > _LARGEST:
        raise Refusal(f"{path} has {size:,} bytes; the limit is {_LARGEST:,}")
    return path.read_bytes()


def read_text(path: Path) -> str:
    data = read_bytes(path)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Refusal(f"{path} is a workbook, not text; save it as CSV, or as xlsx under a name that ends so")
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    readings = {encoding: str(match) for match in matches for encoding in match.could_be_from_charset}
    for text in (readings[encoding] for encoding in _ENCODINGS if encoding in readings):
        if "\0" not in text and re.search(r"[\t-~]{2}|\A.?\Z", text, re.DOTALL):  # any bytes are UTF-16
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise Refusal(f"{path} holds NUL bytes, or is not text in UTF-8, UTF-16 or GBK")
