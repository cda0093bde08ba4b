"""Calls to vl-convert, the chart engine, in a process of their own.

On text that it cannot lay out, or under `ulimit -v`, the engine aborts its process and raises nothing.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from toprung.errors import WorkError
from toprung.files.paths import cache_folder, python_path
from toprung.files.write import write_bytes

_MOST_SECONDS = 300  # for one call; a chart takes about one
_END = b"\n// end"  # shows that a kept script is whole


class Drawing(NamedTuple):
    png: bytes
    pdf: bytes


def draw(specs: Sequence[object]) -> list[Drawing | None]:
    """Each Vega-Lite specification as PNG and PDF, or None for one that the engine could not draw."""
    drawn: list[Drawing | None] = []
    while len(drawn) < len(specs):
        files = _run("draw", specs[len(drawn) :])
        drawn += [Drawing(*pair) for pair in zip(files[::2], files[1::2], strict=False)]
        if len(drawn) < len(specs):
            drawn.append(None)  # the engine stopped at this one, and starts again after it
    return drawn


def chart_script() -> str | None:
    """The JavaScript that draws charts in a page, or None where the engine cannot run."""
    kept = cache_folder() / f"vega-{version('vl-convert-python')}.js"  # bundling takes over a second
    with suppress(OSError, ValueError):
        if (script := kept.read_bytes()).endswith(_END):
            return script.decode()
    if not (files := _run("bundle")):
        return None
    script = files[0].replace(b"</script", rb"<\/script") + _END
    with suppress(WorkError):
        write_bytes(kept, script)
    return script.decode()


def _run(job: str, specs: Sequence[object] = ()) -> list[bytes]:
    """The files that the engine's process finished, in order."""
    # It works in a temporary folder, so that a core dump is removed with that.
    with suppress(OSError), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-P", "-m", __name__, job],
                input=json.dumps(specs).encode(),
                cwd=folder,
                env=os.environ | {"PYTHONPATH": python_path()},
                capture_output=True,
                timeout=_MOST_SECONDS,
                check=False,
            )
        return [file.read_bytes() for file in sorted(Path(folder).glob("*.done"))]
    return []


def _serve(job: str) -> None:
    import vl_convert

    if job == "bundle":
        write_bytes(Path("0.done"), vl_convert.javascript_bundle().encode())  # type: ignore[call-arg]
    for place, spec in enumerate(json.load(sys.stdin)):
        svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])  # the slow part, so done once for both
        write_bytes(Path(f"{place:06}-0.done"), vl_convert.svg_to_png(svg, scale=2))
        write_bytes(Path(f"{place:06}-1.done"), vl_convert.svg_to_pdf(svg))


if __name__ == "__main__":
    _serve(sys.argv[1])
