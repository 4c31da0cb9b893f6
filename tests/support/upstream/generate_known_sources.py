"""Writes the fingerprints of the layers' source in each release of nequip, nequip-allegro and e3nn.

generate_known_sources.py FOLDER

Wheels that FOLDER lacks are downloaded into it, and are only read. Add a release here once tests/releases passes with
it and the changes to its layers have been read: a package from a listed release loads with no `freshet verify`.
"""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

from freshet.importers.nequip.source import TABLE, fingerprint, holds_layers

# nequip-package came with nequip 0.7 and nequip-allegro 0.4.
RELEASES = {
    ("nequip", "nequip"): "0.7.0 0.7.1 0.8.0 0.9.0 0.9.1 0.10.0 0.11.0 0.11.1 0.12.0 0.12.1 0.13.0 0.14.0 0.15.0 "
    "0.16.0 0.16.1 0.16.2 0.17.0 0.17.1 0.18.0 0.19.0 0.19.1",
    ("allegro", "nequip_allegro"): "0.4.0 0.5.0 0.5.1 0.6.0 0.6.1 0.6.2 0.6.3 0.7.0 0.7.1 0.8.0 0.8.1 0.8.2 0.8.3",
    ("e3nn", "e3nn"): "0.4.4 0.5.0 0.5.1 0.5.2 0.5.3 0.5.5 0.5.6 0.5.7 0.5.8 0.5.9 0.6.0",
}


def wheel_of(project, release, folder):
    pattern = f"{project}-{release}-*.whl"
    if not any(folder.glob(pattern)):
        options = ["--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"{project}=={release}"], check=True)
    return zipfile.ZipFile(next(folder.glob(pattern)))


def main(folder):
    table = {}
    for (package, project), releases in RELEASES.items():
        files = table[package] = {}
        for release in releases.split():
            with wheel_of(project, release, folder) as wheel:
                for file in filter(holds_layers, wheel.namelist()):
                    versions, key = files.setdefault(file, {}), fingerprint(wheel.read(file).decode())
                    assert key != "unreadable", (release, file)
                    versions[key] = f"{versions.get(key, '')} {release}".strip()
    TABLE.write_text(json.dumps(table, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
