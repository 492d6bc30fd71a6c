"""Tells which variables native libraries may have read, by the names that their files hold."""

import re
import struct
from typing import BinaryIO

# The C library and OpenSSL were loaded before priming, and read these on behalf of others.
SYSTEM_VARIABLES = re.compile(r"TZ|TZDIR|LANG|LANGUAGE|LC_\w+|SSL_CERT_\w+|OPENSSL_\w+")
READS_VARIABLES = re.compile(rb"getenv\0|environ\0")
CAPITALS = re.compile(rb"[A-Z][A-Z0-9_]{2,}")
# Names such as `http_proxy` and `GLOG_v`.
OTHER_NAMES = re.compile(rb"(?<![\w])[A-Za-z][A-Za-z0-9]*_\w+(?=\0)")
ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
# Where the table of sections is; then its entries' size, their number, and which holds their names.
ELF_HEADER = struct.Struct("<40xQ10xHHH")
# A section's name, offset and size.
ELF_SECTION = struct.Struct("<I20xQQ")
PIECE_BYTES = 1 << 20
MAX_NAME_BYTES = 256


class NativeNames:
    """Reads the files at priming, so that specialize has only a small index to search."""

    def __init__(self) -> None:
        self._files = mapped_libraries()
        self._words: set[bytes] = set()
        self._compounds = b""

    def read_new_libraries(self) -> None:
        new = mapped_libraries() - self._files
        self._files |= new
        for path in new:
            with open(path, "rb") as library:
                self._words |= names_in(library)
        compounds = (word for word in self._words if b"_" in word and word.isupper())
        self._compounds = b" ".join(compounds)

    def include(self, name: str) -> bool:
        word = name.encode(errors="replace")
        if SYSTEM_VARIABLES.fullmatch(name) or word in self._words:
            return True
        # Linkers let a string share the tail of a longer one, and Rust and Go run theirs together.
        # A single word such as PORT is part of too many others to be looked for so.
        return b"_" in word and word in self._compounds


def mapped_libraries() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    paths = {row[5] for row in rows if len(row) == 6 and "x" in row[1]}
    return {path for path in paths if path.startswith("/") and not path.endswith(" (deleted)")}


def names_in(library: BinaryIO) -> set[bytes]:
    """All that looks like a variable's name, unless the library has no way to read one."""
    sections = _sections(library)
    whole = (0, library.seek(0, 2))
    if not _search(library, sections.get(b".dynstr", whole), READS_VARIABLES):
        return set()
    constants = sections.get(b".rodata", whole)
    return _search(library, constants, CAPITALS) | _search(library, constants, OTHER_NAMES)


def _search(library: BinaryIO, section: tuple[int, int], pattern: re.Pattern[bytes]) -> set[bytes]:
    offset, size = section
    found = set()
    for start in range(0, size, PIECE_BYTES):
        library.seek(offset + start)
        found.update(pattern.findall(library.read(min(PIECE_BYTES + MAX_NAME_BYTES, size - start))))
    return found


def _sections(library: BinaryIO) -> dict[bytes, tuple[int, int]]:
    """The offset and size of each, by name. Empty if the file does not say."""
    header = library.read(ELF_HEADER.size)
    if not header.startswith(ELF_64_LITTLE_ENDIAN):
        return {}
    try:
        offset, entry_size, count, names_index = ELF_HEADER.unpack(header)
        library.seek(offset)
        table = library.read(entry_size * count)
        entries = [ELF_SECTION.unpack_from(table, place * entry_size) for place in range(count)]
        _, names_offset, names_size = entries[names_index]
        library.seek(names_offset)
        names = library.read(min(names_size, PIECE_BYTES))
    except (struct.error, IndexError, OverflowError, OSError, ValueError):
        return {}
    return {names[name:].partition(b"\0")[0]: (start, size) for name, start, size in entries}
