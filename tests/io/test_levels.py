import numpy as np
import pyarrow as pa
import pytest

from bigclust.io.columns.levels import LevelGatherer

SHORT = [None, "", "a", "a\0", "é", "12345678", "123456789", "123456780", "abcdefghijkl"]
LATER = {
    "short": SHORT[::-1],
    "longest": ["abcdefghijklmno", "abcdefghijklmnp", "a"],
    "long": ["abcdefghijklmnop", "abcdefghijklmnoq", "a", None],
    "many": [f"{number}" for number in range(900)],
}


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("later", LATER)
def test_codes_give_back_the_text_in_order_of_appearance(kind, later):
    generator, gatherer, cells = np.random.default_rng(0), LevelGatherer(), []
    for levels in [None], SHORT, LATER[later], SHORT:
        batch = [levels[position] for position in generator.integers(len(levels), size=2000)]
        gatherer.add(pa.array(batch, kind)[3:-5])
        cells += [None if cell == "é" else cell for cell in batch[3:-5]]
    codes, levels = gatherer.finish(frozenset(["é"]))
    assert [None if code < 0 else levels[code] for code in codes] == cells
    assert levels == [cell for cell in dict.fromkeys(cells) if cell is not None]
