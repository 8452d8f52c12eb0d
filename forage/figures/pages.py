"""Self-contained HTML pages. Templates extend ``page.html``, and whatever they are given stays text."""

from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from forage.results import data_url

_LOADER = PackageLoader("forage.figures")
_TEMPLATES = Environment(
    loader=_LOADER, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters["data_url"] = data_url
# Unlike an include, this doesn't read a script's braces as template syntax.
_TEMPLATES.globals["asset"] = lambda name: Markup(_LOADER.get_source(_TEMPLATES, name)[0])


def render_page(template: str, *, title: str, **values: object) -> str:
    """Fill in one of ``forage/figures/templates``."""
    return _TEMPLATES.get_template(template).render(title=title, **values)


def notebook_frame(page: str) -> str:
    """Wrap a page for a notebook, where its scripts and styles must not touch the notebook's own."""
    style = "width:100%;height:600px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'
