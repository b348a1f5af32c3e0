"""Text from logs and configs, made safe to show."""

import re

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Without terminal codes, control characters, and what else XML cannot hold."""
    return _CONTROL.sub("", text)
