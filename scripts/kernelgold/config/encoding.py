"""Text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path

from kernelgold.system.errors import Refusal

_LARGEST = 32 << 20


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
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    raise Refusal(f"{path} holds NUL bytes, or is not text in UTF-8, UTF-16 or GBK")


def _encodings(data: bytes) -> tuple[str, ...]:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return ("utf-32",)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if data.count(0) > len(data) // 8:
        return ("utf-16-le",) if data[1::2].count(0) > data[0::2].count(0) else ("utf-16-be",)
    return "utf-8", "gb18030", "cp1252"
