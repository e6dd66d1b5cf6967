"""The templates. Everything that they are given is escaped, and nothing is ever marked safe."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from bigclust.core.method import Model
from bigclust.report.formatting import brief, figure, percent


def render(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def spelled_facts(model: Model) -> dict[str, str]:
    """Those of its figures that are single values."""
    facts = {name: value for name, value in model.facts().items() if isinstance(value, str | int | float)}
    return {name: figure(value, 6) if isinstance(value, float) else _word(value) for name, value in facts.items()}


def _word(value: str | int) -> str:
    return str(value).lower() if isinstance(value, bool) else brief(str(value), 400)


@cache
def _environment() -> Environment:
    loader = PackageLoader("bigclust.report")
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.filters.update(brief=brief, figure=figure, percent=percent, commas="{:,}".format)
    return made
