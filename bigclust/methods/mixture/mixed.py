"""The mixture method for mixed data, with a distribution for each column. On categories it is a latent class model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bigclust.core.blocks import Blocks
from bigclust.core.errors import InputError, check_choice
from bigclust.core.method import Declared
from bigclust.methods.mixture.distributions.gaussian import COVARIANCE_TYPES
from bigclust.methods.mixture.method import EMMethod, EMParameters
from bigclust.methods.mixture.schema import FAMILIES, Declarations, MixtureSchema, read_declarations
from bigclust.prepare.categories import category_name

# The limits within which "auto" takes full covariances. Both were simply chosen.
_MAX_FULL_WIDTH = 100
_MIN_ROWS_PER_MEAN = 5  # Rows for each column of each component.


@dataclass(eq=False, repr=False)
class MixtureModelParameters(EMParameters):
    """The parameters of `bigclust.MixtureModel`, which describes them."""

    _: KW_ONLY
    covariance_type: str = "auto"
    distributions: Mapping[Any, Any] | None = None
    uncertain: str | Sequence[str] | None = None


class MixtureMethod(MixtureModelParameters, EMMethod):
    name: ClassVar[str] = "mixture"
    takes_text: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        check_choice("covariance_type", self.covariance_type, ("auto", *COVARIANCE_TYPES))
        self._declarations()

    def declared(self) -> Declared:
        families, uncertain = {name: family for name, (family, _) in self._declarations().items()}, self._uncertain()
        discrete = {name for name, family in families.items() if FAMILIES[family].is_discrete}
        treatments = families | {name: f"uncertain {families.get(name, 'values')}" for name in uncertain}
        untyped = set(uncertain) - families.keys()
        as_text, ranges = frozenset(discrete | untyped), frozenset(uncertain) - discrete
        rankings = {
            name: () if options.get("items") is None else tuple(map(category_name, options["items"]))
            for name, (family, options) in self._declarations().items()
            if FAMILIES[family].is_ranking
        }
        names, treatments = frozenset(treatments), {name: treatments[name] for name in treatments.keys() - rankings}
        return Declared(names, as_text, ranges, treatments, booleans_as_text=True, rankings=rankings)

    def _schema(self, blocks: Blocks) -> MixtureSchema:
        return MixtureSchema.of(blocks, self._declarations(), self._uncertain())

    def _covariance_type(self, schema: MixtureSchema, n_rows: int, n_components: int) -> str:
        if self.covariance_type != "auto":
            return self.covariance_type
        width = len(schema.gaussian)
        affordable = width <= _MAX_FULL_WIDTH and n_rows >= _MIN_ROWS_PER_MEAN * width * n_components
        return "full" if affordable and not schema.univariate else "diag"

    def _declarations(self) -> Declarations:
        return read_declarations(self.distributions, self._uncertain())

    def _uncertain(self) -> list[str]:
        if isinstance(self.uncertain, str):
            return [name.strip() for name in self.uncertain.split(",")]
        if self.uncertain is not None and not isinstance(self.uncertain, list | tuple):
            raise InputError(f"uncertain must be a list of columns, not {self.uncertain!r}.")
        return [str(name) for name in self.uncertain or ()]
