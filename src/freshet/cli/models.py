"""List the published models that have a name, with their licences."""

import argparse

from freshet.errors import ModelError
from freshet.models import named_models
from freshet.models.named_models.catalogue import MODELS, NamedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="show this model's address, hash and file instead")


def run(options: argparse.Namespace) -> None:
    if options.name is None:
        _list_all()
    elif model := named_models.find(options.name):
        _describe(model)
    else:
        raise ModelError(f"No model is called {options.name!r}. {named_models.hint(options.name)}")


def _list_all() -> None:
    width = max(map(len, MODELS)) + 2
    print(f"{'name':{width}}{'licence':30}{'on disk':9}trained on")
    for model in MODELS.values():
        licence = model.licence.name + ("" if model.licence.allows_commerce else ", non-commercial")
        print(f"{model.name:{width}}{licence:30}{'yes' if named_models.local_copy(model) else '':9}{model.about}")
    print("", *dict.fromkeys(model.licence for model in MODELS.values()), sep="\n")


def _describe(model: NamedModel) -> None:
    rows = {
        "name": model.name,
        "trained on": model.about,
        "licence": model.licence,
        "from": model.source.origin,
        "sha256": model.sha256
        or "not pinned" + f"; the file must have {model.architecture}" * bool(model.architecture),
        "file": named_models.local_copy(model) or "not downloaded yet",
    }
    for label, text in rows.items():
        print(f"{label:<11} {text}")
