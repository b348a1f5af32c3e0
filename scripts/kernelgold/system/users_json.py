"""JSON that users write. What is malformed or ambiguous is refused, with the file's name."""

import json
from pathlib import Path
from typing import Any

from kernelgold.system.errors import Refusal

_DEEPEST, _MOST_DIGITS = 50, 100


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    for key in (key for key, value in pairs if value is not content[key] and value != content[key]):
        raise ValueError(f"the key '{key}' stands twice in one object")
    return content


def _whole_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"a number has {len(digits):,} digits")
    return int(digits)


def _is_too_deep(content: Any) -> bool:
    level = [content]
    for _ in range(_DEEPEST):
        nested = (
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        )
        level = [item for items in nested for item in items]
    return bool(level)


def parse_json(text: str | bytes, path: Path, parse_float: type[str] | type[float] = float) -> Any:
    try:
        content = json.loads(
            text, object_pairs_hook=_object, parse_int=_whole_number, parse_float=parse_float
        )
        if not _is_too_deep(content):
            return content
    except json.JSONDecodeError as error:
        raise Refusal(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except ValueError as error:
        raise Refusal(f"{path}: not valid JSON: {error}") from None
    except RecursionError:
        pass
    raise Refusal(f"{path} has lists or objects nested more than {_DEEPEST} deep")
