"""How do I get a harder benchmark out of this one?"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from toprung.datasets.cache import resized
from toprung.datasets.locate import Dataset, open_dataset
from toprung.datasets.origins import origins
from toprung.datasets.references import one_dataset
from toprung.design.ladder.folder import check_free, check_outside, check_page, drafted
from toprung.design.ladder.request import USUAL_KEEP, Request, make_request
from toprung.design.ladder.result import Hardened
from toprung.design.ladder.text import headline
from toprung.files.paths import Place, folders_of
from toprung.files.write import write_text

if TYPE_CHECKING:
    import pandas as pd

_SIZE_FOR_LARGE = 64  # for images that are large, or of mixed sizes


@dataclass(frozen=True, eq=False, repr=False)
class Ladder(Hardened):
    """The `rungs` that were written into `folder`, easiest first, and the unhardened `control`."""

    _reference: str = field(kw_only=True)

    def __repr__(self) -> str:
        return headline(self)

    def to_frame(self) -> "pd.DataFrame":
        """One row for the control and for each rung, with the probe's error and each judge's score."""
        import pandas as pd

        return pd.DataFrame(
            {
                "name": rung.name,
                "severity": rung.severity,
                "probe_error": rung.probe_error.value,
                **{row.model: row.score for row in rung.saturation.ranking},
                "saturation_index": rung.saturation.saturation_index,
                "verdict": rung.saturation.verdict,
            }
            for rung in self.steps
        )

    def save_html(self, path: Place) -> None:
        """Write one page that needs no network."""
        from toprung.design.ladder.page import render

        check_page(Path(path).expanduser(), self.folder, self._reference)
        write_text(Path(path).expanduser(), render(self))


def harden(
    dataset: Place | Mapping[str, object],
    /,
    *,
    out: Place,
    rungs: int | None = None,
    train_size: int | None = None,
    troubles: str | Iterable[str] | None = None,
    severities: Iterable[float] | None = None,
    keep: float = USUAL_KEEP,
    image_size: int | None = None,
    seed: int = 0,
    data_dirs: Place | Sequence[Place] = (),
    skip_bad: bool = False,
) -> Ladder:
    """Write ever harder versions of an image dataset, and judge them with models that had no say.

    Args:
        dataset: a catalogue name such as "mnist", a path, or `{"name": (images, labels)}` for data in memory.
        out: a new or an empty folder.
        rungs: how many; 3, or as many as there are `severities`.
        train_size: keep a stratified sample of so many training images.
        troubles: some of rotation, shift, occlusion, clutter, blur, background, lighting and noise; or all.
        severities: one for each rung, rising to at most 1, in place of the search.
        keep: the share of the probe's lead over guessing that the top rung must keep.
        image_size: make every image so many pixels square.
        seed: fixes the sample, the troubles and the models.
        data_dirs: where to look first for a catalogue name.
        skip_bad: leave out images that cannot be read, and do not stop at them.
    """
    request = make_request(
        rungs=rungs,
        severities=severities,
        troubles=troubles,
        keep=keep,
        train_size=train_size,
        image_size=image_size,
        seed=seed,
    )
    return make_ladder(one_dataset(dataset), Path(out).expanduser(), request, folders_of(data_dirs), skip_bad)


def make_ladder(
    reference: str,
    out: Path,
    request: Request,
    data_dirs: Sequence[Path],
    skip_bad: bool,
    announce: Callable[[str], None] = lambda line: None,
) -> Ladder:
    check_outside(out, "--out", reference)
    check_free(out)
    dataset = _opened(reference, request.image_size, data_dirs, skip_bad)
    # Imported late: they load torch, and a mistake above should be named at once.
    from toprung.design.ladder.build import build_ladder
    from toprung.design.ladder.write import write_companions

    with drafted(out) as draft:
        built = build_ladder(dataset, origins(reference, dataset), request, draft, out, announce)
        ladder = Ladder(**vars(built), _reference=reference)
        write_companions(ladder, draft)
    return ladder


def _opened(reference: str, size: int | None, data_dirs: Sequence[Path], skip_bad: bool) -> Dataset:
    dataset = open_dataset(reference, data_dirs, skip_bad=skip_bad, image_size=size or _SIZE_FOR_LARGE)
    if size is not None:
        return replace(dataset, data=resized(dataset.data, size))
    if dataset.data.at_size is None:
        return dataset
    height, width = dataset.native_size
    note = (
        f"The images of {dataset.name}, mostly about {width} x {height}, were made {_SIZE_FOR_LARGE} x "
        f"{_SIZE_FOR_LARGE}. --image-size gives another size."
    )
    return replace(dataset, warnings=(*dataset.warnings, note))
