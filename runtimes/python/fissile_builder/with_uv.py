"""Installs with uv, which is several times faster than pip, wherever the result is pip's."""

import importlib.metadata
import itertools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import uv
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from fissile_builder.pip_settings import INCLUDES, NeedsPip, has_hashes, read_settings, translate

OPTIONS = (
    *("--no-config", "--no-sources", "--no-progress", "--no-python-downloads", "--system-certs"),
    # As pip does, it takes the best version among all indexes.
    *("--index-strategy", "unsafe-best-match"),
    *("--link-mode", "hardlink", "--python", sys.executable),
)


def install_with_uv(options: list[str], target: Path, home: Path) -> str | None:
    """Take pip's options. Return None, or why pip has to do it; `target` is then untouched."""
    staging = home / "uv-target"
    try:
        _install(options, staging, home)
        installed = list(importlib.metadata.distributions(path=[str(staging)]))
        for each in installed:
            _check_python(each)
        names = sorted(f"{each.name}-{each.version}" for each in installed)
        (staging / ".lock").unlink(missing_ok=True)
        staging.mkdir(exist_ok=True)
        staging.replace(target)
    except NeedsPip as reason:
        shutil.rmtree(staging, ignore_errors=True)
        return str(reason)
    print("Successfully installed", *names or ["nothing"], "with uv", flush=True)
    return None


def _install(options: list[str], target: Path, home: Path) -> None:
    translation = translate(read_settings(os.environ), options)
    lists = [Path(value) for option, value in itertools.pairwise(options) if option in INCLUDES]
    hashed = [file for file in lists if has_hashes(file)]
    # For pip, one hash means that everything needs one.
    strictness = ["--require-hashes"] if hashed else []
    places = ["--target", str(target), "--cache-dir", str(home / "uv-cache")]
    command = ["pip", "install", "--quiet", *OPTIONS, *places, *strictness, *translation.options]
    # Builds have never followed uv's own variables.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    # If it fails, pip is the next try.
    variables = {**inherited, **translation.variables, "UV_HTTP_RETRIES": "0"}
    print("installing with uv", flush=True)
    try:
        done = subprocess.run([uv.find_uv_bin(), *command], env=variables)
    except OSError as error:
        raise NeedsPip(f"uv cannot run: {error}") from error
    if done.returncode != 0:
        # pip accepts some packages that uv does not.
        raise NeedsPip("uv has failed")


def _check_python(distribution: importlib.metadata.Distribution) -> None:
    """uv ignores an upper bound on Python's version, where pip looks for another release."""
    for text in distribution.metadata.get_all("Requires-Python") or []:
        try:
            fits = SpecifierSet(text).contains(platform.python_version().rstrip("+"), True)
        except InvalidSpecifier:
            fits = True
        if not fits:
            raise NeedsPip(f"uv chose a release of {distribution.name} that is for other Pythons")
