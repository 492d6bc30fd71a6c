"""Decides from a project's files what pip is to install."""

from dataclasses import dataclass, field
from pathlib import Path

from fissile_builder.locks import Pin, poetry_pins, uv_pins
from fissile_builder.project import BuildError, Table, indexes_of, needs_of, read_toml, reading

LOCKS = {"uv.lock": uv_pins, "poetry.lock": poetry_pins}
OTHER_LOCKS = (
    *("Pipfile.lock", "pdm.lock", "pylock.toml", "pylock.*.toml"),
    *("pixi.lock", "conda-lock.yml", "requirements.lock"),
)


@dataclass(frozen=True)
class Run:
    """One `pip install`."""

    description: str
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    notes: list[str]


def make_plan(source: Path) -> Plan:
    locks = [name for name in LOCKS if (source / name).is_file()]
    others = [path.name for pattern in OTHER_LOCKS for path in source.glob(pattern)]
    listed = (source / "requirements.txt").is_file()
    if len(locks) > 1:
        raise BuildError(f"there are both {' and '.join(locks)}; remove the one that is not in use")
    if others and not (listed or locks):
        raise BuildError(
            f"the builder cannot install from {others[0]}; export it to requirements.txt"
        )
    used = " and ".join(["requirements.txt"] * listed + locks)
    notes = [f"{name} is not used: versions come from {used}" for name in others]

    if listed:
        pins = _pins(source, locks[0]) if locks else []
        constraints = [f"{pin.name}=={pin.version}" for pin in pins if not pin.location]
        return Plan([Run(used, [], constraints, ["--requirement", "requirements.txt"])], notes)
    if locks:
        return Plan(_locked_runs(source, locks[0]), notes)
    if (source / "pyproject.toml").is_file():
        return Plan(_unlocked_runs(read_toml(source / "pyproject.toml")), notes)
    if (source / "Pipfile").is_file():
        raise BuildError("the builder cannot install from Pipfile; export it to requirements.txt")
    return Plan([], notes)


def _pins(source: Path, lock: str) -> list[Pin]:
    if not (source / "pyproject.toml").is_file():
        raise BuildError(f"{lock} needs its pyproject.toml beside it")
    project = read_toml(source / "pyproject.toml")
    with reading("pyproject.toml"):
        needs_of(project)
    with reading(lock):
        return LOCKS[lock](read_toml(source / lock), project)


def _locked_runs(source: Path, lock: str) -> list[Run]:
    pins = _pins(source, lock)
    options = ["--no-deps", *_index_options(read_toml(source / "pyproject.toml"))]
    # pip checks the hashes of all that it installs at once, or of none.
    groups = [
        [_requirement(pin, source) for pin in pins if pin.hashes],
        [_requirement(pin, source) for pin in pins if not pin.hashes],
    ]
    return [Run(f"what {lock} lists", group, [], options) for group in groups if group]


def _requirement(pin: Pin, source: Path) -> str:
    hashes = "".join(f" --hash={digest}" for digest in pin.hashes)
    if pin.location is None:
        return f"{pin.name}=={pin.version}{hashes}"
    if "://" in pin.location:
        return f"{pin.name} @ {pin.location}{hashes}"
    path = source / pin.location
    if not path.exists():
        raise BuildError(f"{pin.name} is locked to {pin.location}, which is not in the source")
    return f"{pin.name} @ {path.resolve().as_uri()}{hashes}"


def _unlocked_runs(project: Table) -> list[Run]:
    with reading("pyproject.toml"):
        needs = needs_of(project)
        standard = project.get("project", {}).get("dependencies")
    requirements = []
    for need in needs:
        # Left to pip, a package with a source would come from whoever has its name on the index.
        if need.has_source or len(need.ranges) > 1:
            raise BuildError(f"{need.name} in pyproject.toml needs a uv.lock or a poetry.lock")
        extras = f"[{','.join(sorted(need.extras))}]" if need.extras else ""
        requirements.append(f"{need.name}{extras}{need.ranges[0]}")
    if not needs:
        return []
    # Without hashes, pip could take a private package from the public index instead.
    if _index_options(project):
        raise BuildError("pyproject.toml names an index, so it needs a uv.lock or a poetry.lock")
    return [Run("what pyproject.toml lists", standard or requirements)]


def _index_options(project: Table) -> list[str]:
    with reading("pyproject.toml"):
        return [f"--extra-index-url={url}" for url in indexes_of(project)]
