"""A URL in parts, so that the secret ones can be kept out of sight."""

from __future__ import annotations

import dataclasses
import re
import string
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

_HTTP = ("http", "https")
_RESERVED = "!$&'()*+,;=:@"
# A pasted password may hold a slash. It is told from a port by not being all digits.
_LOGIN = re.compile(r"[^/:\[]*:(?!\d*/)[^@]*@(?:[^/]*@)?|[^/]*@")
_WILDCARDS = "-?????"  # of a V1 pattern; they start no query
_PUBLIC_OPTION = re.compile(r"endpoint_url|region_name|host")


@dataclasses.dataclass(frozen=True, repr=False)
class Url:
    scheme: str
    login: str  # with its @
    host: str
    query: str  # with its ?; often a token, so it goes with every file
    unescaped: str  # the reserved characters that were typed plain: signatures depend on it
    names: tuple[str, ...] = ()

    @property
    def is_http(self) -> bool:
        return self.scheme in _HTTP

    def __truediv__(self, name: str) -> Url:
        return dataclasses.replace(self, names=(*self.names, name))

    @property
    def full(self) -> str:
        names = self.names
        if self.is_http:
            names = tuple(quote(name, self.unescaped, errors="surrogateescape") for name in names)
        return f"{self.scheme}://{self.login}{self._below(names)}{self.query}"

    @property
    def label(self) -> str:
        return f"{self.scheme}://{self._below(self.names)}"

    def _below(self, names: tuple[str, ...]) -> str:
        return "/".join(names if self.scheme == "memory" else (self.host, *names))


def parse(text: str) -> tuple[Url, list[str]]:
    """The root of a URL, and the names below it."""
    scheme, _, rest = text.partition("://")
    scheme, login, query = scheme.lower(), "", ""
    is_http = scheme in _HTTP
    masked = rest.replace(_WILDCARDS, "-" * len(_WILDCARDS))
    # Elsewhere than over HTTP, a plain ? is part of a name, and `container@account` is no secret.
    if match := re.search(r"\?(?![^/=]*@)" if is_http else r"\?[\w-]+=", masked):
        rest, query = rest[: match.start()], rest[match.start() :]
    if scheme == "memory":  # has no hosts or buckets
        rest = "/" + rest.lstrip("/")
    elif (match := _LOGIN.match(rest)) and (is_http or ":" in match[0]):
        login, rest = match[0], rest[match.end() :]
    host, _, path = rest.partition("/")
    names = path.split("/")
    if is_http:
        names = [unquote(name, errors="surrogateescape") for name in names]
        login = login and quote(login[:-1], ":%", errors="surrogateescape") + "@"
        query = quote(query, string.punctuation, errors="surrogateescape")
    return Url(scheme, login, host, query, "".join(c for c in _RESERVED if c in path)), names


def scrub(message: str, url: Url, options: Mapping[str, object]) -> str:
    """Another library's message, less any credentials that it may quote."""
    # Any URL in it, as a redirect brings secrets that we have never seen.
    message = re.sub(r"(?<=://)[^\s/]*@|\?[^\s'\"]*=[^\s'\"]*", "", message)
    typed = [url.login, *re.findall(r"=([^&]*)", url.query), *_strings(options)]
    wholes = {form for secret in typed for form in (secret, unquote(secret))}
    parts = {part for secret in wholes for part in re.split(r"[\s:/@]", secret)}
    for secret in sorted(wholes | parts, key=len, reverse=True):
        if len(secret) >= 4:
            message = message.replace(secret, "***")
    return message


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = [inner for key, inner in value.items() if not _PUBLIC_OPTION.fullmatch(str(key))]
    if isinstance(value, list | tuple):
        for inner in value:
            yield from _strings(inner)
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="replace")
