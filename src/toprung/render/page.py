"""One HTML file that needs no network: the style, the chart library and the data are all inside."""

from contextlib import suppress
from functools import cache
from typing import Any

import jinja2
import vl_convert

from toprung import __version__
from toprung.errors import WorkError
from toprung.files.paths import cache_folder
from toprung.files.write import write_text

_END = "\n// end"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("toprung.render"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@cache
def _chart_library() -> str:
    """Bundling takes over a second, so the result is kept for as long as vl-convert stays the same."""
    kept = cache_folder() / f"vega-{vl_convert.__version__}.js"  # type: ignore[attr-defined]
    with suppress(OSError, ValueError):
        if (script := kept.read_bytes().decode("utf-8")).endswith(_END):
            return script
    script = vl_convert.javascript_bundle().replace("</script", r"<\/script") + _END  # type: ignore[call-arg]
    with suppress(WorkError):
        write_text(kept, script)
    return script


def render_page(template: str, *, title: str, **context: Any) -> str:
    """Fill a template that extends base.html."""
    return _TEMPLATES.get_template(template).render(
        title=title, version=__version__, chart_library=_chart_library(), **context
    )
