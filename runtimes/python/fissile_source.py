"""Skims a function's source for what it may set, which it may do too late to be declined."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

# They keep the look within a few milliseconds.
MAX_FILES = 100
MAX_FOLDERS = 50
MAX_BYTES = 512 << 10

SETS_VARIABLE = re.compile(
    rb"""environ\[\s*["'](\w+)["']\s*\]\s*=(?!=)|environ\.setdefault\(\s*["'](\w+)"""
)
PUTS_VARIABLE = re.compile(rb"""putenv\(\s*["'](\w+)""")
UPDATES_VARIABLES = re.compile(rb"environ\.update\(([^)]{0,1000})")
KEY = re.compile(rb"""(\w+)(?:["']\s*:|\s*=)""")
SETS_ATTRIBUTE = re.compile(rb"\.(?<!self\.)(\w++) *=(?!=)")


@dataclass
class Assignments:
    variables: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)


def assignments_in(code: str) -> Assignments:
    found = Assignments()
    budget = MAX_BYTES
    for path in islice(_source_files(code), MAX_FILES):
        with suppress(OSError), open(path, "rb") as file:
            text = file.read(budget)
            budget -= len(text)
            names = [b"".join(groups) for groups in SETS_VARIABLE.findall(text)]
            names += PUTS_VARIABLE.findall(text)
            names += KEY.findall(b" ".join(UPDATES_VARIABLES.findall(text)))
            found.variables.update(map(bytes.decode, names))
            found.attributes.update(map(bytes.decode, SETS_ATTRIBUTE.findall(text)))
    return found


def _source_files(code: str) -> Iterator[str]:
    if not os.path.isdir(code):
        yield code
    for folder, _folders, files in islice(os.walk(code), MAX_FOLDERS):
        yield from (os.path.join(folder, name) for name in files if name.endswith(".py"))
