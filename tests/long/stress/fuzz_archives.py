"""Feeds changed copies of upstream files to the importers. Anything but a model or a ModelError is a fault.

    python tests/long/stress/fuzz_archives.py ROUNDS SEED FILE...

The copies are packed again, so their checksums match. It needs Linux, to limit its own memory.
"""

import collections
import io
import itertools
import pickle
import pickletools
import random
import re
import resource
import signal
import sys
import traceback
import warnings
import zipfile
from pathlib import Path
from unittest import mock

from freshet import ModelError, _core
from freshet.graph.model_file import serialise
from freshet.importers import import_model

MEMORY, SECONDS = 1 << 30, 20  # for one file; the originals must need far less

_INTEGERS = [-1, 0, 1, 2, 3, 5, 9, 119, 4097, 30_000, 10**6, 2**31 - 1, 2**40, 2**70]
_OBJECTS = [None, True, "", "x", b"", (), [], {}, 0.0, -1.0, 1e300, float("nan"), float("inf"), [[1]], (0, 0)]
_SIMPLE_OPCODES = [opcode.code.encode("latin1") for opcode in pickletools.opcodes if opcode.arg is None]


def _pushing(item):
    return pickletools.optimize(pickle.dumps(item, protocol=2))[2:-1]


def _replace_one(rng, text, pattern, replacements=None):
    """By default, with another match."""
    matches = list(re.finditer(pattern, text))
    if not matches:
        return text
    match = rng.choice(matches)
    return (
        text[: match.start()] + str(rng.choice(replacements or [other[0] for other in matches])) + text[match.end() :]
    )


def _change_text(rng, text):
    pattern, replacements = rng.choice(
        [
            (r"\d+", _INTEGERS),
            (r"(?<=[\[ ])-?\d+(?=[,\])])", _INTEGERS),
            (r"\d+\.\d*", ["0.", "-1.", "1e300", "1e-300"]),
            (r"torch\.\w+", None),
            (r"\b[a-z_]+\d*(?=[,)\]])", None),
            (r"CONSTANTS\.c\d+", None),
            (r"\w+", None),
            (r"(?m)^.*\n", None),
            (r"(?m)^.*\n", [""]),
            (r"(?s).", ["", "(" * 300, "\0", "-" * 9999, ".a" * 9999]),
        ]
    )
    return _replace_one(rng, text, pattern, replacements)


class Pickle:
    def __init__(self, content):
        self.steps = list(pickletools.genops(content))
        starts = [start for *_, start in self.steps]
        self.pieces = [content[start:end] for start, end in itertools.pairwise([*starts, len(content)])]
        self.by_kind = collections.defaultdict(list)
        for index, (opcode, _, _) in enumerate(self.steps):
            self.by_kind[opcode.name].append(index)

    def changed(self, rng):
        pieces = list(self.pieces)
        for _ in range(rng.choice([1, 1, 2, 5])):
            # Most changes keep the pickle well formed, or else none would reach an importer.
            wanted = rng.choice(["INT", "INT", "INT", "UNICODE", "GET", "FLOAT|TRUE|FALSE|NONE", "GLOBAL", ""])
            kind = rng.choice([kind for kind in self.by_kind if re.search(wanted, kind)] or list(self.by_kind))
            index = rng.choice(self.by_kind[kind])
            argument, choice = self.steps[index][1], rng.random()
            if not wanted:
                pieces[index] = rng.choice([b"", pieces[index] * 2, rng.choice(_SIMPLE_OPCODES), rng.randbytes(3)])
            elif choice < 0.1:
                pieces[index] = _pushing(rng.choice(_OBJECTS))
            elif choice < 0.8 and "INT" in kind:
                pieces[index] = _pushing(rng.choice([argument - 1, argument + 1, *_INTEGERS]))
            elif choice < 0.6 and "UNICODE" in kind:
                pieces[index] = _pushing(_change_text(rng, argument))
            elif choice < 0.8 and "FLOAT" in kind:
                pieces[index] = _pushing(rng.choice([0.0, -1.0, 1e300, 1e-300, float("nan"), float("inf")]))
            else:
                pieces[index] = self.pieces[rng.choice(self.by_kind[kind])]
        return b"".join(pieces)


class Original:
    def __init__(self, path):
        self.texts, self.pickles = [], {}
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        for name in self._members_that_are_read(Path(path).read_bytes()):
            if name.endswith(".pkl"):
                self.pickles[name] = Pickle(self.members[name])
            elif re.search(r"\.(py|yaml)$|/extra/", name):
                self.texts.append(name)

    @staticmethod
    def _members_that_are_read(content):
        names, open_member = set(), zipfile.ZipFile.open

        def noting(archive, member, *arguments):
            if archive.fp.getbuffer().nbytes == len(content):  # else it is an archive inside this one
                names.add(member.filename)
            return open_member(archive, member, *arguments)

        with mock.patch.object(zipfile.ZipFile, "open", noting):
            import_model(content, "original", None)
        return sorted(names)

    def mutant(self, seed):
        rng, members = random.Random(seed), dict(self.members)
        choice = rng.random()
        if choice < 0.12:
            name = rng.choice(list(members))
            size = len(members[name])
            members[name] = rng.choice([members[name][: size // 2], bytes(size), b"\xff" * size, rng.randbytes(size)])
        elif choice < 0.6 and self.texts:
            name = rng.choices(self.texts, [len(members[name]) + 1000 for name in self.texts])[0]
            members[name] = _change_text(rng, members[name].decode()).encode()
        elif choice < 0.92:
            name = rng.choices(list(self.pickles), [len(each.pieces) for each in self.pickles.values()])[0]
            members[name] = self.pickles[name].changed(rng)
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, member in members.items():
                archive.writestr(zipfile.ZipInfo(name), member)
        content = bytearray(stream.getvalue())
        for _ in range(rng.choice([1, 4, 30]) if choice >= 0.92 else 0):
            directory = rng.choice([archive.start_dir, len(content) - 22])
            content[rng.randrange(directory, len(content))] = rng.choice([0, 1, 8, 0x7F, 0xFF])
        return bytes(content)


class TooSlow(BaseException):
    pass


def _outcome(content):
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        _core.Model(serialise(import_model(content, "mutant", None)))
    except ModelError:
        return "refused"
    except (Exception, TooSlow):
        traceback.print_exc(limit=-4)
        return "faults"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "imported"


def main(rounds, seed, *paths):
    def too_slow(*_):
        raise TooSlow

    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, too_slow)
    originals = {path: Original(path) for path in paths}
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
    counts = collections.Counter()
    for (path, original), number in itertools.product(originals.items(), range(int(seed), int(seed) + int(rounds))):
        outcome = _outcome(original.mutant(number))
        counts[outcome] += 1
        if outcome == "faults":
            print(f"To see that again: {sys.argv[0]} 1 {number} {path}", file=sys.stderr)
    print(*(f"{counts[name]} {name}" for name in ("imported", "refused", "faults")), sep=", ")
    return counts["faults"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
