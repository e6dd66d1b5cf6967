"""Renders the Jinja2 templates. Every value is escaped, and none is ever marked safe."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bigclust.core.method import Model
from bigclust.report.formatting import brief, figure, percent

_TEMPLATES = Environment(loader=PackageLoader("bigclust.report"), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.trim_blocks = _TEMPLATES.lstrip_blocks = True
_TEMPLATES.filters.update(brief=brief, figure=figure, percent=percent, commas="{:,}".format)


def render(template: str, /, **context: Any) -> str:
    return _TEMPLATES.get_template(template).render(context)


def formatted_facts(model: Model) -> dict[str, str]:
    """Return, as text, those of the model's facts that are single values."""
    return {name: _format(value) for name, value in model.facts().items() if isinstance(value, str | int | float)}


def _format(value: str | float) -> str:
    if isinstance(value, float):
        return figure(value, 6)
    return str(value).lower() if isinstance(value, bool) else brief(str(value), 400)
