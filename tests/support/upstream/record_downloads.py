"""Records what upstream would download and where it would keep it, with the network replaced by stand-ins.

record_downloads.py mace|sevenn|nequix FOLDER [NEQUIP_ID]

FOLDER stands for the user's home. Writes FOLDER/downloads.json, which maps upstream's names to an address and a path.
"""

import json
import os
import sys
from pathlib import Path
from unittest import mock


def mace():
    from mace.calculators import foundations_models as models

    def record(function, name):
        with mock.patch.object(models, "_urlretrieve_with_timeout", return_value=("", "")) as retrieve:
            function(name, return_raw_model=True)
        return retrieve.call_args.args

    with mock.patch("torch.load"):
        records = {name: record(models.mace_mp, name) for name in models.mace_mp_urls}
        records |= {f"off {name}": record(models.mace_off, name) for name in models.mace_off_urls}
        records |= {name: record(models.mace_polar, name) for name in models.polar_model_urls}
        return records | {"mace-mdp": record(models.mace_mdp, None), "omol": record(models.mace_omol, None)}


def sevenn(nequip_id):
    from nequip.model.saved_models.load_utils import _get_model_file_path
    from sevenn import util

    records = {}
    for name in util.get_available_pretrained_models():
        # It turns to the home folder if it may not write into its package.
        with mock.patch.object(util, "download_checkpoint", side_effect=[PermissionError, ""]) as download:
            util.pretrained_name_to_path(name)
        if download.called:
            records[name] = download.call_args.args[::-1]

    answer = mock.Mock(headers={}, iter_content=lambda **_: [Path("package").read_bytes()])
    answer.json.return_value = {"artifact": {"downloadUrl": "unused"}}
    with (
        mock.patch("requests.Session.request", return_value=answer) as request,
        _get_model_file_path(f"nequip.net:{nequip_id}") as path,
    ):
        return records | {f"nequip.net:{nequip_id}": (request.call_args_list[0].args[1], path)}


def nequix():
    from nequix import calculator

    records = {}
    for name in calculator.NequixCalculator.URLS:
        with (
            mock.patch("urllib.request.urlretrieve") as retrieve,
            mock.patch.object(calculator, "load_model_jax", return_value=(None, None)),
        ):
            calculator.from_pretrained(name)
        records[name] = retrieve.call_args.args
    return records


def main(family, home, *arguments):
    os.environ["HOME"] = home
    os.chdir(home)
    for variable in ("XDG_CACHE_HOME", "NEQUIP_CACHE_DIR", "NEQUIP_NO_CACHE"):
        os.environ.pop(variable, None)
    records = {"mace": mace, "sevenn": sevenn, "nequix": nequix}[family](*arguments)
    relative = {name: (url, os.path.relpath(path)) for name, (url, path) in records.items()}
    Path("downloads.json").write_text(json.dumps(relative))


if __name__ == "__main__":
    main(*sys.argv[1:])
