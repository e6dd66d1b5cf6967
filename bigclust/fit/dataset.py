"""Any input, as a source with roles for its columns."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from bigclust.core.errors import InputError, NoRowsError, check_choice, check_flag, listing
from bigclust.core.memory import task_size
from bigclust.core.schema import CubeSchema, InputSchema, MissingMarkers
from bigclust.core.source import Source, spelled_as_in
from bigclust.fit.containers import is_instance, source_of
from bigclust.fit.cubes import CubeSource
from bigclust.fit.prepared_arrays import RawInput, is_prepared, origin_of
from bigclust.io.cubes import Cube
from bigclust.io.locations import Location
from bigclust.io.logs.snapshot import TableSnapshot
from bigclust.io.opening import iceberg_reader, open_snapshot, open_source
from bigclust.io.options import CsvOptions, ReadOptions
from bigclust.prepare.preparation import Preparation
from bigclust.prepare.recipe import Recipe, check_recipe
from bigclust.prepare.roles import Roles, as_names, check_names

_TEXT_WIDTH = 65  # A column of text becomes at most this many one-hot columns.

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class Dataset:
    """An input that has been listed, but whose rows have not been read."""

    source: Source
    roles: Roles
    nodes: Any = None
    """For the graph of an edge list whose nodes have ids, the id of each row."""
    prepare: Recipe | Preparation | None = None
    """How an estimator is to prepare it."""
    origin: RawInput | None = None
    """What it was made from, if it is the result of `Prepare.transform`."""
    is_prepared: bool = False
    """Whether it is such a result, or is known to derive from one."""

    @property
    def task_bytes(self) -> int:
        """The memory that one task on it may take."""
        source = self.source
        if source.n_rows is None or source.sparse:
            return task_size(None, source.read_bytes)
        widths = (_TEXT_WIDTH if column.kind == "text" else column.width for column in source.columns)
        return task_size(8 * source.n_rows * sum(widths), source.read_bytes)

    def with_ids_of(self, preparation: Preparation) -> "Dataset":
        """Return this input with the id columns of a model's training input, unless it names ids of its own."""
        if self.roles.id:
            return self
        names, selection = self.source.names, preparation.selection
        ids = spelled_as_in(names, selection.ids)
        known = {*preparation.left_out, *selection.numbers, *selection.text}
        new = sorted(set(spelled_as_in(known, names)) - known - self.source.index_columns)
        if (absent := [name for name in ids if name not in names]) and new and self.source.has_names:
            raise InputError(
                f"{self.source.name} lacks the id {listing(absent)}, and has the new column {listing(new, 3)}. "
                "If the id has been renamed, give its new name with --id."
            )
        return replace(self, roles=replace(self.roles, id=tuple(name for name in ids if name in names)))

    def __repr__(self) -> str:
        rows = "" if self.source.n_rows is None else f"{self.source.n_rows:,} rows, "
        return f"<Dataset {self.source.name}: {rows}{sum(c.width for c in self.source.columns):,} columns>"


def read(
    data: Any,
    columns: Names = None,
    *,
    exclude: Names = None,
    categorical: Names = None,
    coordinates: Names = None,
    id: Names = None,
    weight: str | None = None,
    known: str | None = None,
    describe: Names = None,
    features: Names | int = None,
    variable: Names = None,
    filters: Sequence[Any] | None = None,
    missing: Any = None,
    version: int | None = None,
    catalog: str | Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    csv: Mapping[str, Any] | None = None,
    text_ids: bool = False,
    lake_root: Any = None,
    prepare: Any = None,
) -> Dataset:
    """Open an input for any estimator, without reading its rows.

    Parameters
    ----------
    data : path, URL, table or array
        A path, glob or fsspec URL; a pandas, Dask or Polars frame, a DuckDB relation, or anything else that gives an
        Arrow stream; a Delta or Iceberg table; or an array of NumPy, SciPy, Dask, Zarr or xarray.
    columns : str or list of str, optional
        The columns to cluster by.
    exclude : str or list of str, optional
        The columns not to cluster by.
    categorical : str or list of str, optional
        The columns to one-hot encode, whatever their type.
    coordinates : str or list of str, optional
        The same as `columns`, but these are never scaled.
    id : str or list of str, optional
        The columns to copy beside written labels.
    weight : str, optional
        The column that weighs the rows.
    known : str, optional
        The column with the classes that some rows are known to have, for semi-supervised mixtures.
    describe : str or list of str, optional
        The columns to describe in a profile, and not to cluster by. Free text gives keywords.
    features : str, int or a list of them, optional
        For a cube: the dimensions that make a row's features, by name or position. The others give the cells of the
        label map. The default is the one dimension beside two such as `lat` and `lon`, or `y` and `x`.
    variable : str or list of str, optional
        The variables to cluster by, where a Zarr group or an xarray Dataset has several.
    filters : list, optional
        A list of ``(column, operator, value)``, all of which must hold, or a list of such lists, one of which must.
    missing : list or dict, optional
        Further markers of a missing value, for all columns or for each by name. An empty list turns detection off.
    version : int, optional
        The Delta version or Iceberg snapshot to read. The default is the latest.
    catalog : str or dict, optional
        The name or the properties of an Iceberg catalog, in which `data` is then the name of a table.
    storage_options : dict, optional
        Options for fsspec, such as credentials.
    csv : dict, optional
        Any of ``delimiter``, ``decimal``, ``header``, ``day_first``, ``quoting`` and ``encoding``, where a file is
        ambiguous.
    text_ids : bool, default=False
        Whether to copy ids as text, even if they are numbers.
    lake_root : path or URL, optional
        The folder to which written labels name their files. The default is the input itself.
    prepare : True, dict or Prepare, optional
        How an estimator that is fitted on this input is to select, scale and encode its columns: as the command line
        does, by the parameters of `Prepare`, or as a fitted `Prepare` does. The model keeps the preparation, so it
        labels raw rows, also after it has been saved.

    Returns
    -------
    Dataset
        An object that every estimator and function of bigclust takes as its input.

    Examples
    --------
    >>> import bigclust as bc
    >>> table = {"key": [1, 2, 3, 4], "size": [1.0, 1.5, 9.0, -1.0]}
    >>> data = bc.read(table, id="key", missing=[-1])
    >>> bc.KMeans(2, random_state=0).fit(data).labels_.tolist()
    [0, 0, 1, -1]
    """
    return open_dataset(**locals())


def open_dataset(data: Any, schema: InputSchema | None = None, **settings: Any) -> Dataset:
    """Do the work of `read`. With a model's `schema`, nothing is inferred from the input's own rows."""
    roles = Roles.of(**{role: settings.get(role) for role in vars(Roles())})
    check_flag("text_ids", settings.get("text_ids", False))
    options = ReadOptions(
        filters=settings.get("filters"),
        csv=CsvOptions.of(settings.get("csv")),
        missing=MissingMarkers.of(settings.get("missing")),
        ids=roles.id + roles.by,
        text_ids=settings.get("text_ids", False),
        version=settings.get("version"),
        features=as_names(settings.get("features")),
        variables=as_names(settings.get("variable")),
        fitted_cube=schema.cube if schema else settings.get("cube"),
    )
    source = _open(data, options, *map(settings.get, ("catalog", "storage_options", "lake_root")))
    source.missing = options.missing
    source = source.read_as(schema) if schema else source
    if options.missing.by_column:
        check_names(source, spelled_as_in(source.names, map(str, settings["missing"])), "missing")
    recipe = _recipe_of(settings.get("prepare"))
    origin = None if recipe or roles != Roles() else origin_of(data)  # Either would change the prepared columns.
    return Dataset(source, roles.bound_to(source), prepare=recipe, origin=origin, is_prepared=is_prepared(data))


def as_dataset(data: Any, *, may_prepare: bool = False, cube: CubeSchema | None = None) -> Dataset:
    """Open `data` unless it is open already. Only a caller that `may_prepare` accepts `read(prepare=...)`.

    A model's `cube` says which variables and dimensions are the features.
    """
    dataset = data if isinstance(data, Dataset) else open_dataset(data, cube=cube)
    if dataset.prepare and not may_prepare:
        raise InputError("Only an estimator can obey read(prepare=...). Pass the result of Prepare.transform instead.")
    return dataset


def read_as_in_training(data: Any, preparation: Preparation) -> Dataset:
    """Open `data` by the schema of a fitted preparation, which takes the place of any that it asks for."""
    dataset = as_dataset(data, may_prepare=True, cube=preparation.schema.cube)
    return replace(dataset, source=dataset.source.read_as(preparation.schema))


@contextmanager
def explaining_emptiness(dataset: Dataset) -> Iterator[None]:
    """Replace the engine's report of no rows by the source's explanation."""
    try:
        yield
    except NoRowsError:
        raise InputError(dataset.source.why_empty()) from None


def _recipe_of(given: Any) -> Recipe | Preparation | None:
    if given is None or given is False:
        return None
    if isinstance(given, Recipe) and (origin := getattr(given, "_origin", None)):
        return origin.preparation
    names = list(vars(Recipe()))
    settings = {name: getattr(given, name) for name in names} if isinstance(given, Recipe) else given
    if not (settings is True or isinstance(settings, Mapping)):
        raise InputError(f"prepare must be True, a dict or a bigclust.Prepare, not {given!r}.")
    for name in (settings := {} if settings is True else settings):
        check_choice("A key of prepare", name, names)
    check_recipe(recipe := Recipe(**settings))
    return recipe


def _open(data: Any, options: ReadOptions, catalog: Any, storage_options: Any, lake_root: Any) -> Source:
    if is_instance(data, "deltalake", "DeltaTable"):
        options = replace(options, version=data.version() if options.version is None else options.version)
        data = unquote(data.table_uri)
    is_iceberg = catalog is not None or is_instance(data, "pyiceberg.table", "Table")
    if not (is_iceberg or isinstance(data, str | os.PathLike)):
        if options.version is not None:
            raise InputError("Only a Delta or Iceberg table has a version to choose.")
        return source_of(data, options)
    if is_iceberg:
        reader, rest = iceberg_reader(), (storage_options, options.version)
        snapshot: TableSnapshot = (
            reader.snapshot_in_catalog(data, catalog, *rest)
            if isinstance(data, str)
            else reader.snapshot_of(data, *rest)
        )
        source, location = open_snapshot(snapshot, options), snapshot.root
    else:
        root = None if lake_root is None else Location.of(lake_root, storage_options)
        found = open_source(location := Location.of(data, storage_options), options, root)
        source = CubeSource(found, options) if isinstance(found, Cube) else found
    source.location = location
    return source
