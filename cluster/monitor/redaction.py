"""Makes a script fit to be stored, by taking out every secret that is written in it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_COMMENT = re.compile(r"'[^']*'|`[^`]*`|(?P<comment>(?:--|//)[^\n]*|/\*(?!\+).*?\*/)", re.DOTALL)
_PIECE = re.compile(
    r"""(?P<set>(?<![^;])\s*+(?:RE)?SET\b(?:'[^']*'|[^;'])*+)
      | (?P<head>'(?P<key>[^']*)'\s*=\s*)'(?P<value>(?:[^']|'')*+)'
      | '[^']*' | `[^`]*`""",
    re.IGNORECASE | re.VERBOSE,
)
_VARIABLE = re.compile(r"(?<!\$)\$\{([^{}\n]*)\}")
_FROM_ENVIRONMENT = "\0"

_SECRET_KEY = re.compile(
    r"(password|secret|token|user[.-]info|(access|secret|private|store|ssl)[.-]key|key\.pem|request\.header\..+)$", re.I
)
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|credential|authorization|(token|salt|(api|access|private|hmac|signing)[._-]?key)$", re.I
)
_SECRET_INSIDE = re.compile(
    r"""://[^/@:\s]*:[^@\s]*[^@\s\0]@                    # a URL with a login
      | (password|secret|token|(secret|access)_key|\bsig)\s*=\s*+["']*+\0*+[^"'&\s;]  # JAAS, or a URL's query""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class StorableScript:
    """`withheld` has the environment variables that now stand for secrets, and says what each one is."""

    text: str
    variables: dict[str, str]
    withheld: dict[str, str]


def storable(text: str, variables: Mapping[str, str]) -> StorableScript:
    """Comments and SET statements go too, since either may hold a password. No line moves."""
    text = _COMMENT.sub(lambda found: _blank(found[0]) if found["comment"] else found[0], text)
    withheld: dict[str, str] = {}

    def clean(found: re.Match[str]) -> str:
        if found["set"]:
            return _blank(found[0])
        if not found["head"] or not is_secret_option(found["key"], found["value"], variables):
            return found[0]
        name, line = f"SHARDJOIN_SECRET_{len(withheld) + 1}", text.count("\n", 0, found.start()) + 1
        withheld[name] = f"the value of '{found['key']}' on line {line}"
        return f"{found['head']}'${{env:{name}}}'{_blank(found['value']).strip(' ')}"

    cleaned = _PIECE.sub(clean, text)
    return StorableScript(cleaned, used_in(cleaned, variables), withheld)


def used_in(text: str, variables: Mapping[str, str]) -> dict[str, str]:
    used = set(_VARIABLE.findall(text))
    return {name: value for name, value in variables.items() if name in used}


def has_secret(text: str) -> bool:
    return bool(_SECRET_INSIDE.search(text))


def names_a_secret(pairs: str) -> bool:
    """For `key:value,key:value`. Their keys are a team's own, so any that ends in `key` may be a secret's."""
    keys = re.findall(r"([\w.-]+)['\"]?\s*:", pairs)
    return has_secret(pairs) or any(_SECRET_KEY.search(key) or key.lower().endswith("key") for key in keys)


def is_secret_name(name: str) -> bool:
    """For a variable of a program or of the environment."""
    return bool(_SECRET_NAME.search(name))


def is_secret_option(key: str, value: str, variables: Mapping[str, str]) -> bool:
    """For the two as a script has them. A reference to the environment is no secret itself."""

    def fill(found: re.Match[str]) -> str:
        return _FROM_ENVIRONMENT if found[1].startswith("env:") else variables.get(found[1], found[0])

    key, value = _VARIABLE.sub(fill, key), _VARIABLE.sub(fill, value)
    if _SECRET_KEY.search(key):
        return bool(value) and not value.endswith(_FROM_ENVIRONMENT)
    return has_secret(value)


def _blank(text: str) -> str:
    return " " + "\n" * text.count("\n")
