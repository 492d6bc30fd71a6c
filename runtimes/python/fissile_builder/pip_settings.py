"""Reads pip's settings and lists of requirements, and says the same in uv's words if it can."""

import configparser
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

# They do not bear on what is installed, or from where.
IRRELEVANT = {
    *("break-system-packages", "cache-dir", "config-file", "disable-pip-version-check"),
    *("no-cache-dir", "no-color", "no-input", "no-warn-script-location", "progress-bar"),
    *("quiet", "retries", "root-user-action", "verbose"),
}
AS_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "trusted-host": "UV_INSECURE_HOST",
    "timeout": "UV_HTTP_TIMEOUT",
    "cert": "SSL_CERT_FILE",
}
# For pip these win over its own setting.
CERTIFICATE_VARIABLES = ("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
INCLUDES = ("-r", "--requirement", "-c", "--constraint")
ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")
MAX_INCLUDE_DEPTH = 8


class NeedsPip(Exception):
    """Says what uv would not do as pip does. It names no value, which could be a password."""


@dataclass
class Translation:
    options: list[str] = field(default_factory=list)
    # URLs go here, out of the command line.
    variables: dict[str, str] = field(default_factory=dict)


def read_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """As pip ranks them: variables, then `[install]`, then `[global]`; and later files first."""
    folders = [f"{each}/pip" for each in environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    files = [f"{folder}/pip.conf" for folder in (*folders, "/etc")]
    named = environ.get("PIP_CONFIG_FILE", "")
    if "XDG_CONFIG_HOME" in environ and not os.path.exists(named):
        files.append(f"{environ['XDG_CONFIG_HOME']}/pip/pip.conf")
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else [*files, f"{sys.prefix}/pip.conf", named])
    except (configparser.Error, UnicodeError) as error:
        raise NeedsPip("pip.conf cannot be read") from error
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    settings = {_canonical(name): value for name, value in pairs if value}
    for name in CERTIFICATE_VARIABLES:
        if environ.get(name):
            settings["cert"] = environ[name]
    return settings


def _canonical(name: str) -> str:
    name = name.lower().replace("_", "-").removeprefix("--")
    return "timeout" if name == "default-timeout" else name


def translate(settings: Mapping[str, str], options: list[str]) -> Translation:
    """`options` are those that the builder would give pip."""
    settings = dict(settings)
    result = Translation()
    for option in options:
        if option.startswith("--extra-index-url="):
            url = option.partition("=")[2]
            settings["extra-index-url"] = f"{settings.get('extra-index-url', '')} {url}"
        else:
            result.options.append(option)
    for name, value in settings.items():
        if name in AS_VARIABLES:
            result.variables[AS_VARIABLES[name]] = " ".join(value.split())
        elif name == "find-links":
            result.variables["UV_FIND_LINKS"] = ",".join(value.split())
        elif name not in IRRELEVANT:
            raise NeedsPip(f"uv has no equivalent of the setting {name}")
    _check_origins(settings)
    return result


def _check_origins(settings: Mapping[str, str]) -> None:
    """pip ignores a plain HTTP index unless it is told to trust the host. uv would use it."""
    trusted = {*settings.get("trusted-host", "").split(), *LOCAL_HOSTS}
    for name in ("index-url", "extra-index-url", "find-links"):
        for text in settings.get(name, "").split():
            try:
                url = urlsplit(text)
                names = {url.hostname, f"{url.hostname}:{url.port}"}
            except ValueError as error:
                raise NeedsPip(f"the setting {name} is not a URL") from error
            if url.scheme == "http" and not names & trusted:
                raise NeedsPip(f"the setting {name} has a plain HTTP host that is not trusted")


def has_hashes(file: Path, depth: int = 0) -> bool:
    """Raises `NeedsPip` unless the list, and those it includes, only name packages of an index."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise NeedsPip("a list of requirements cannot be read as UTF-8") from error
    found = False
    for line in re.sub(r"(^|\s)#.*", "", text, flags=re.MULTILINE).replace("\\\n", "").split("\n"):
        requirement, hashes = re.subn(r"\s--hash[= ]\S+", "", line)
        found |= hashes > 0
        words = requirement.split()
        if len(words) == 2 and words[0] in INCLUDES and depth < MAX_INCLUDE_DEPTH:
            found |= has_hashes(file.parent / words[1], depth + 1)
        elif words and not _is_plain(requirement.strip()):
            raise NeedsPip("the requirements have an option, a URL or a path")
    return found


def _is_plain(text: str) -> bool:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return False
    return requirement.url is None and not requirement.name.endswith(ARCHIVES)
