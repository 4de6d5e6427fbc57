"""A URL split into parts, so that messages can leave out the secret ones."""

from __future__ import annotations

import dataclasses
import re
import string
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

_HTTP = ("http", "https")
_WITHOUT_HOST = ("memory", "zip", "tar", "dir", "libarchive", "reference")
_RESERVED = "!$&'()*+,;=:@"
# `user:password@` or `token@`. A pasted password may hold a slash, so `host:80/a@b` is ambiguous:
# digits alone between the colon and the slash are taken for a port.
_LOGIN = re.compile(r"[^/:\[]*:(?!\d*/)[^@]*@(?:[^/]*@)?|[^/]*@")
_WILDCARDS = "-?????"  # in a V1 pattern, where a question mark doesn't start a query
# A Hugging Face repository: `org/repo`, perhaps with its type before it and a revision after it.
_REPOSITORY = re.compile(
    r"((models|datasets|spaces|kernels|buckets)/)?[^/@]+/[^/@]+"
    r"(@(refs/(pr|convert)/)?[^/]+)?(?=/|\Z)"
)
_PUBLIC_OPTION = re.compile(r"endpoint(_url)?|region_name|host")


@dataclasses.dataclass(frozen=True, repr=False)
class Url:
    scheme: str
    login: str  # with its @
    host: str  # or the bucket, or for hf:// the repository
    query: str  # with its ?; often a token, so it is sent with the request for every file
    # The reserved characters that the user left unescaped in the path. They must stay so, as a
    # signed URL is valid only byte for byte.
    unescaped: str
    names: tuple[str, ...] = ()

    @property
    def is_http(self) -> bool:
        return self.scheme in _HTTP

    def __truediv__(self, name: str) -> Url:
        return dataclasses.replace(self, names=(*self.names, name))

    @property
    def full(self) -> str:
        """With the login and the query: for requests, never for messages."""
        names = self.names
        if self.is_http:
            names = tuple(quote(name, self.unescaped, errors="surrogateescape") for name in names)
        return f"{self.scheme}://{self.login}{self._below(names)}{self.query}"

    @property
    def label(self) -> str:
        """Without the login and the query."""
        return f"{self.scheme}://{self._below(self.names)}"

    def _below(self, names: tuple[str, ...]) -> str:
        return "/".join(names if self.scheme in _WITHOUT_HOST else (self.host, *names))


def parse(text: str) -> tuple[Url, list[str]]:
    """The root of a URL, and the names below it."""
    scheme, _, rest = text.partition("://")
    scheme, login, query = scheme.lower(), "", ""
    is_http = scheme in _HTTP
    masked = rest.replace(_WILDCARDS, "-" * len(_WILDCARDS))
    # In other schemes than HTTP, a ? is part of a name unless `key=` follows it.
    if match := re.search(r"\?(?![^/=]*@)" if is_http else r"\?[\w-]+=", masked):
        rest, query = rest[: match.start()], rest[match.start() :]
    if scheme in _WITHOUT_HOST:
        rest = "/" + rest.lstrip("/")
    elif (match := _LOGIN.match(rest)) and (is_http or ":" in match[0]):
        # Without a colon it may be Azure's `container@account`, which is no login.
        login, rest = match[0], rest[match.end() :]
    host, _, path = rest.partition("/")
    # The Hub can't list anything above a repository, so treat the repository as the host.
    if scheme == "hf" and (match := _REPOSITORY.match(rest)):
        host, path = match[0], rest[match.end() + 1 :]
    names = path.split("/")
    if is_http:
        names = [unquote(name, errors="surrogateescape") for name in names]
        login = login and quote(login[:-1], ":%", errors="surrogateescape") + "@"
        query = quote(query, string.punctuation, errors="surrogateescape")
    return Url(scheme, login, host, query, "".join(c for c in _RESERVED if c in path)), names


def scrub(message: str, url: Url, options: Mapping[str, object]) -> str:
    """Remove from another library's message any credentials that it may quote."""
    # Strip every URL in it, since a redirect can lead to one with secrets that we don't know.
    message = re.sub(r"(?<=://)[^\s/]*@|\?[^\s'\"]*=[^\s'\"]*", "", message)
    typed = [url.login, *re.findall(r"=([^&]*)", url.query), *_strings(options)]
    wholes = {form for secret in typed for form in (secret, unquote(secret))}
    parts = {part for secret in wholes for part in re.split(r"[\s:/@]", secret)}
    for secret in sorted(wholes | parts, key=len, reverse=True):
        if len(secret) >= 4:
            message = message.replace(secret, "***")
    return message


def _strings(value: object) -> Iterator[str]:
    """Every string in nested options, except those that are known to be public."""
    if isinstance(value, Mapping):
        value = [inner for key, inner in value.items() if not _PUBLIC_OPTION.fullmatch(str(key))]
    if isinstance(value, list | tuple):
        for inner in value:
            yield from _strings(inner)
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode(errors="replace")
