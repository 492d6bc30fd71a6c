"""Reads pyproject.toml: what a project depends on, and which indexes it names."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.markers import Marker, default_environment
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

Table = dict[str, Any]


class BuildError(Exception):
    """Its message is for the author of the function."""


@dataclass(frozen=True)
class Need:
    """A dependency of the project or of a locked package."""

    name: str
    # A version must be in one of them.
    ranges: tuple[SpecifierSet, ...] = (SpecifierSet(),)
    extras: frozenset[str] = frozenset()
    marker: str = ""
    # It comes from Git, a URL, a path or an index of its own.
    has_source: bool = False

    def allows(self, version: str) -> bool:
        return any(each.contains(version, prereleases=True) for each in self.ranges)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Blame the file for whatever does not have the shape that its format gives it."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
        raise BuildError(f"{name} cannot be read: {type(error).__name__}: {error}") from error


def read_toml(path: Path) -> Table:
    with reading(path.name):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def holds(marker: str, extra: str = "") -> bool:
    """Whether it is true of this Python, which is the function's too."""
    return not marker or Marker(marker).evaluate({"extra": extra})


def tool(project: Table, name: str) -> Table:
    table: Table = project.get("tool", {}).get(name, {})
    return table


def needs_of(project: Table) -> list[Need]:
    """The project's dependencies on this Python, without its groups and extras."""
    standard = project.get("project", {})
    poetry = tool(project, "poetry").get("dependencies", {})
    if "dependencies" in standard:
        sources: set[str]
        sources = {canonicalize_name(name) for name in tool(project, "uv").get("sources", {})}
        sources |= {need.name for need in poetry_needs(poetry) if need.has_source}
        needs = [_standard_need(Requirement(text), sources) for text in standard["dependencies"]]
        return [need for need in needs if holds(need.marker)]
    if "dependencies" in standard.get("dynamic", []) and not poetry:
        raise BuildError(
            "pyproject.toml has dynamic dependencies; list them there or in requirements.txt"
        )
    return poetry_needs(poetry)


def _standard_need(requirement: Requirement, sources: set[str]) -> Need:
    name = canonicalize_name(requirement.name)
    marker = str(requirement.marker or "")
    extras = frozenset(map(canonicalize_name, requirement.extras))
    return Need(name, (requirement.specifier,), extras, marker, name in sources)


def poetry_needs(
    table: Table, extra: str = "", optional: frozenset[str] = frozenset()
) -> list[Need]:
    """Read a table of dependencies in Poetry's notation. `optional` names those that are wanted."""
    needs = []
    for key, value in table.items():
        name = canonicalize_name(key)
        for entry in value if isinstance(value, list) else [value]:
            fields = {"version": entry} if isinstance(entry, str) else entry
            if name == "python" or (fields.get("optional") and name not in optional):
                continue
            if _poetry_conditions_hold(fields, extra):
                extras = frozenset(map(canonicalize_name, fields.get("extras", [])))
                has_source = bool(fields.keys() & {"git", "url", "path", "file", "source"})
                needs.append(
                    Need(name, poetry_ranges(fields.get("version", "*")), extras, "", has_source)
                )
    return needs


def _poetry_conditions_hold(fields: Table, extra: str) -> bool:
    here = default_environment()
    python = Need("python", poetry_ranges(fields.get("python", "*")))
    return (
        python.allows(here["python_full_version"].rstrip("+"))
        and fields.get("platform", here["sys_platform"]) == here["sys_platform"]
        and holds(fields.get("markers", ""), extra)
    )


def poetry_ranges(constraint: str) -> tuple[SpecifierSet, ...]:
    """Translate a constraint such as `^1.2 || ~2.0` into the standard notation."""
    ranges = []
    for alternative in re.split(r"\|\|?", constraint):
        clauses = re.findall(r"([<>=!~^]*)\s*([\w*][^\s,<>=~^]*)", alternative)
        ranges.append(SpecifierSet(",".join(_clause(*clause) for clause in clauses)))
    return tuple(ranges)


def _clause(operator: str, version: str) -> str:
    if version == "*":
        return ""
    if operator in ("", "=", "==", "!="):
        return f"!={version}" if operator == "!=" else f"=={version}"
    # Old packages say `>=3.6.*`, which the standard forbids.
    version = version.removesuffix(".*")
    if operator not in ("^", "~"):
        return operator + version
    release = Version(version).release
    if operator == "~":
        fixed = min(1, len(release) - 1)
    else:
        fixed = next((place for place, part in enumerate(release) if part), len(release) - 1)
    ceiling = ".".join(map(str, [*release[:fixed], release[fixed] + 1]))
    return f">={version},<{ceiling}"


def indexes_of(project: Table) -> list[str]:
    named = [*tool(project, "uv").get("index", []), *tool(project, "poetry").get("source", [])]
    return [index["url"] for index in named if "url" in index]
