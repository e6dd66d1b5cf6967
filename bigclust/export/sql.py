"""The settings of an export, and the checks that refuse whatever the exporter does not know."""

import csv
import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from bigclust.core.errors import InputError, SettingError, check_choice
from bigclust.core.rules import NO_RULE, NoRuleError, Rule, own_method
from bigclust.core.schema import ColumnSchema
from bigclust.core.source import ARRAY
from bigclust.core.stored import SAVED_IF_SET
from bigclust.fit.fitted import Fitted
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.roles import as_names

DIALECTS = "duckdb", "postgres", "bigquery", "databricks", "snowflake", "spark"
_KNOWN_PARTS = "method", "parameters", "preparation", "model", "choice", "training", "filters", "origin"
_KNOWN_LATER_FIELDS = "column_weights", "has_no_other"


@dataclass(frozen=True)
class SqlExport:
    """Its fields are the parameters of `to_sql`, and the keys of a pipeline's `output.sql`."""

    table: str | Sequence[str] = ""
    dialect: str = "duckdb"
    columns: str | Sequence[str] | None = None
    label_column: str | None = None

    def __post_init__(self) -> None:
        check_choice("dialect", self.dialect, DIALECTS)
        parts = self._table_parts
        if not (1 <= len(parts) <= 3 and all(part and isinstance(part, str) and "\0" not in part for part in parts)):
            raise SettingError("table", f"table must be a name such as sales or shop.sales, not {self.table!r}.")
        if not (self.label_column is None or (self.label_column and isinstance(self.label_column, str))):
            raise SettingError("label_column", f"label_column must be a name, not {self.label_column!r}.")
        if find_spec("sqlglot") is None:
            raise InputError("Exporting to SQL needs bigclust's `sql` extra.")

    def query(self, fitted: Fitted) -> str:
        """Return the query that labels the table. Raises `InputError` if no query could do so as `predict` does."""
        from bigclust.export.model import labelling_query

        fitted = fitted.for_tables()
        rule, preparation = _rule_of(fitted), self._with_names(fitted.preparation)
        name, taken = self.label_column or "cluster", {name.casefold() for name in preparation.schema.columns}
        while name.casefold() in taken and not self.label_column:  # As beside kept columns.
            name = f"cluster_{name}"
        return labelling_query(preparation, rule, self.dialect, self._table_parts, name)

    @property
    def _table_parts(self) -> Sequence[str]:
        """Dots separate the parts of a name, unless a part is in double quotes, as in SQL and in CSV."""
        if isinstance(self.table, list | tuple):
            return self.table
        with suppress(csv.Error):
            return next(csv.reader([str(self.table or "")], delimiter=".", strict=True))
        return ()

    def _with_names(self, preparation: Preparation) -> Preparation:
        """Put the table's columns in place of the array that a model was fitted on."""
        selection, schema, names = preparation.selection, preparation.schema, as_names(self.columns)
        if selection.numbers != (ARRAY,):
            if names:
                raise SettingError("columns", "columns would have no effect, since this model knows their names.")
            return preparation
        if len(names) not in (1, selection.width):
            raise InputError(
                f"This model was fitted on an array. Give the names of its {selection.width} columns in the table, or "
                "that of one list column, as columns."
            )
        width = selection.width // len(names)
        own = replace(schema.columns.get(ARRAY, ColumnSchema(None)), kind="vector" if width > 1 else "float")
        selection = replace(selection, numbers=names, widths=(width,) * len(names))
        return replace(preparation, selection=selection, schema=schema.with_columns(dict.fromkeys(names, own)))


def _rule_of(fitted: Fitted) -> Rule:
    """Return the model's rule, if that and the steps that the exporter knows are all that its labels depend on."""
    fitted.check_ungrouped("An export")
    model = fitted.model.own
    own_method(model, "labelling_rule", NO_RULE.format(fitted.method))
    rule = fitted.model.labelling_rule()
    parts = (part for part in dataclasses.fields(fitted) if part.name not in _KNOWN_PARTS)
    unknown = [part.name for part in parts if getattr(fitted, part.name) is not part.default]
    for name in *unknown, *_later_fields(fitted.preparation), *_later_fields(model):
        if name not in (*_KNOWN_LATER_FIELDS, *model.fields_in_rule):
            raise NoRuleError(f"it uses {name}, which has no SQL form")
    return rule


def _later_fields(value: Any) -> Iterator[str]:
    """Yield the fields in use that were added to a stored class after its release, as those of any new step are."""
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _later_fields(item)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            if field.metadata == SAVED_IF_SET and getattr(value, field.name) is not field.default:
                yield field.name
            yield from _later_fields(getattr(value, field.name))
