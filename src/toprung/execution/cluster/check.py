"""Does a worker's machine have what the client has? This runs in a subprocess of the Dask worker."""

from toprung.datasets.cache import resized
from toprung.errors import InputError
from toprung.execution.cluster.messages import Invitation, Machine
from toprung.models.references import model_name
from toprung.models.survey import survey
from toprung.store.spec import ARITHMETIC
from toprung.study.data import open_study_data
from toprung.study.schema import Study
from toprung.training.device import device_identity, find_devices


def check_machine(invitation: Invitation) -> Machine:
    """It also fills this machine's cache, so that no stage waits for a dataset to be decoded."""
    if invitation.arithmetic != ARITHMETIC:
        raise InputError(
            "Its toprung has the client's version number, but trains to other numbers. "
            "Install the client's copy there, and start the worker again."
        )
    devices = find_devices(invitation.device)
    study = Study.model_validate_json(invitation.study).model_copy(update={"order": "given"})
    recipes = {model: study.recipe.resolved(model=model_name(model)) for model in study.models}
    sizes = sorted({recipe.image_size for recipe in recipes.values()})
    try:
        data = open_study_data(study, [folder for folder in invitation.data_dirs if folder.is_dir()], sizes)
    except InputError as error:
        cause = str(error).replace("TOPRUNG_OFFLINE forbids a download.", "Workers download nothing.")
        raise InputError(
            f"It lacks a dataset. {cause}\nA dataset given by path must be at that path on every machine. "
            "One from the catalogue may be in a --data-dir that the worker sees, or in its TOPRUNG_DATA."
        ) from error
    for fingerprint, name in invitation.datasets.items():
        if fingerprint not in data.by_fingerprint:
            raise InputError(
                f"Its copy of the dataset {name} differs from the client's in images, labels or order. "
                "Give both the same copy."
            )
    classes = {len(data.infos[-1].classes)}
    for model, fingerprint in invitation.models.items():
        try:
            found = survey(model, classes, recipes[model].image_size, pretrained=recipes[model].pretrained)
        except InputError as error:
            raise InputError(
                f"It cannot build {model_name(model)}. {error}\n"
                "Put the model's files at the same path on every machine, and install what they import."
            ) from error
        if found.fingerprint != fingerprint:
            raise InputError(f"Its copy of {model} differs from the client's. Give both the same copy.")
    return Machine(
        devices={device: device_identity(device) for device in devices},
        folders={
            key: {size: resized(images, size).folder for size in sizes}
            for key, images in data.by_fingerprint.items()
        },
    )
