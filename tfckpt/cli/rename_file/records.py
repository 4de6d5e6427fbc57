"""A rename file in JSON: an object, a list of pairs or a list of records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tfckpt.cli.rename_file.columns import Pair, heading
from tfckpt.errors import InvalidError

_STRING = r'("(?:[^"\\\n]|\\.)*")'


def pairs(content: str, path: str) -> Iterator[Pair]:
    # JSON that was edited by hand has comments and trailing commas.
    content = re.sub(_STRING + r"|//.*|/\*(?s:.*?)\*/", lambda m: m[1] or "", content)
    content = re.sub(_STRING + r"|,(?=\s*[}\]])", lambda m: m[1] or "", content)
    try:
        parsed = json.loads(content, object_pairs_hook=tuple)  # a dict would hide a repeated key
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"it is not valid JSON: {error}", path) from None
    for number, entry in enumerate(parsed, 1):
        place = f"{path}, entry {number}"
        pair = _record(entry) if isinstance(parsed, list) and isinstance(entry, tuple) else entry
        if not isinstance(pair, list | tuple) or [type(name) for name in pair] != [str, str]:
            raise InvalidError('expected {"old": "new"} or [["old", "new"]], all strings.', place)
        yield Pair(place, *pair)


def _record(fields: tuple[tuple[str, Any], ...]) -> Any:
    """The two names of an object in a list: {"from": "a", "to": "b"} or the like, or {"a": "b"}."""
    if len(fields) == 1:
        return fields[0]
    return [fields[at][1] for at in heading([key for key, _ in fields]) or ()]
