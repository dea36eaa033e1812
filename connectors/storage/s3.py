"""S3 URIs. A job's `s3.*` options are written into each, so that it reaches the same store from every process."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from pyarrow import fs

from ...plan.core.errors import UserError
from ...plan.core.options import JobOptions
from ...plan.core.s3 import KEYS, S3Settings

_URI = re.compile(r"(?is)s3[anp]?://(?:(?P<login>[^/?]*)@)?(?P<place>(?P<bucket>[^/?]*)[^?]*)\??(?P<query>.*)")
_KEYS_FILE = "keys_file"  # present if the URI has or had keys; empty if they came from no file
_UNKNOWN_TO_ARROW = {_KEYS_FILE, "session_token", "force_virtual_addressing"}
_ENVIRONMENT = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def is_s3(location: str) -> bool:
    return bool(_URI.fullmatch(location))


def endpoint_of(location: str) -> str:
    """The store of an S3 URI, as messages name it."""
    query = _query(uri) if (uri := _URI.fullmatch(location)) else {}
    endpoint = query.get("endpoint_override")
    return f"S3 at {query.get('scheme') or 'https'}://{endpoint}" if endpoint else "S3"


def configured(location: str, settings: S3Settings) -> str:
    """What the URI says itself stands, and one that names another store takes nothing from the options."""
    if not (uri := _URI.fullmatch(location)):
        return location
    options, login, own = settings.for_bucket(uri["bucket"]), uri["login"], _query(uri)
    query = _address(options)
    if "endpoint_override" in own:
        if query.get("endpoint_override", own["endpoint_override"]) != own["endpoint_override"]:
            return location
        query = {name: value for name, value in query.items() if name in ("region", "scheme")}
    if not login and options.keys() & KEYS:
        if missing := [name for name in KEYS[:2] if name not in options]:
            cause = f"'s3.{missing[0].replace('.', '-')}' is not set, though another of the keys is."
            raise UserError(f"s3://{uri['place']}", cause, "Set both 's3.access-key' and 's3.secret-key', or neither.")
        login = ":".join(quote(options[name], safe="") for name in KEYS[:2])
        own[_KEYS_FILE] = settings.keys_file or own.get(_KEYS_FILE, "")
        query["session_token"] = options.get("session.token", "")
    return _spell(login, uri["place"], {name: value for name, value in query.items() if value} | own)


def without_keys(location: str) -> str:
    """A URI that may be stored. It says where its keys were, for `with_keys`."""
    if not (uri := _URI.fullmatch(location)) or not uri["login"]:
        return location
    query = {name: value for name, value in _query(uri).items() if name != "session_token"}
    return _spell("", uri["place"], {_KEYS_FILE: ""} | query)


def with_keys(stored: str, given: S3Settings) -> str:
    if not (uri := _URI.fullmatch(stored)) or (file := _query(uri).get(_KEYS_FILE)) is None:
        return stored
    found = _URI.fullmatch(location := configured(stored, given))
    if found and found["login"]:
        return location
    return configured(stored, find_keys(file, f"s3://{uri['place']}"))


def find_keys(file: str, place: str) -> S3Settings:
    """The keys of a job that was started with some: those in its --conf file, or else those in the environment."""
    if os.path.isfile(file) and (keys := JobOptions(Path(file), {}).settings.s3.keys):
        return S3Settings(keys, file)
    if all(map(os.environ.get, _ENVIRONMENT[:2])):
        return S3Settings({f"s3.{key}": os.environ.get(name, "") for key, name in zip(KEYS, _ENVIRONMENT, strict=True)})
    fix = f"Give 's3.access-key' and 's3.secret-key' with --conf or --set, or set {' and '.join(_ENVIRONMENT[:2])}."
    raise UserError(place, "the job was started with keys for S3, and those are never stored.", fix)


def open_uri(location: str) -> tuple[fs.FileSystem, str]:
    """The filesystem of any URI, and the path in it."""
    if not (uri := _URI.fullmatch(location)) or _UNKNOWN_TO_ARROW.isdisjoint(query := _query(uri)):
        filesystem, path = fs.FileSystem.from_uri(location)
        return filesystem, path
    arguments: dict[str, str | bool] = {
        name: {"true": True, "false": False}.get(value, value) for name, value in query.items() if name != _KEYS_FILE
    }
    if uri["login"]:
        arguments["access_key"], _, arguments["secret_key"] = map(unquote, uri["login"].partition(":"))
    if not arguments.keys() & {"region", "endpoint_override"}:
        arguments["region"] = fs.resolve_s3_region(uri["bucket"])
    try:
        return fs.S3FileSystem(**arguments), unquote(uri["place"])
    except TypeError:
        raise ValueError("unknown parameter in an S3 URI") from None


def _address(options: dict[str, str]) -> dict[str, str]:
    """The parameters of a URI that say where the store is, with Flink's defaults."""
    region, scheme = options.get("region", ""), "http" if options.get("ssl.enabled", "").lower() == "false" else ""
    if not (endpoint := options.get("endpoint")):
        return {"region": region, "scheme": scheme}
    url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
    host = url.hostname or ""
    in_host = re.search(r"\.?s3[.-](?:dualstack\.)?([a-z]{2}(?:-[a-z]+)+-\d+)\.", host)
    # Without a region, the SDK would ask a cloud's metadata address for one.
    usual = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    # A bucket's name can stand only before a domain, not before an IP address or a bare host.
    is_virtual = options.get("path.style.access", "").lower() != "true" and re.search(r"\.[a-z]", host)
    return {
        "endpoint_override": url.netloc + url.path.rstrip("/"),
        "scheme": url.scheme or scheme,
        "region": region or (in_host[1] if in_host else usual),
        "force_virtual_addressing": "true" if is_virtual else "",
    }


def _query(uri: re.Match[str]) -> dict[str, str]:
    return dict(parse_qsl(uri["query"], keep_blank_values=True))


def _spell(login: str | None, place: str, query: dict[str, str]) -> str:
    parameters = urlencode(sorted(query.items()), quote_via=quote, safe=":")
    return f"s3://{f'{login}@' if login else ''}{place}{'?' * bool(query)}{parameters}"
