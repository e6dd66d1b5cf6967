"""Cubes give the rows that xarray's stack gives, and their labels come back as maps."""

import pickle
from collections import Counter

import dask
import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score

import bigclust as bc
from bigclust.engine.rechunking import _route
from tests.support import matrix, read_record, same_partition

xr = pytest.importorskip("xarray")
pytestmark = [pytest.mark.filterwarnings("ignore:Consolidated metadata"), pytest.mark.usefixtures("no_verdicts")]

ZONES = np.add.outer(np.arange(20) // 10, np.arange(30) // 20 * 2).clip(max=2)
LAND = np.add.outer(np.arange(20), np.arange(30)) < 8
LAND[:3] = True
PACKING = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32768}


def ocean(seed=0):
    months = np.arange(18)[:, None, None]
    values = 280 + 5 * np.sin(months / 2 + 2 * ZONES) + np.random.default_rng(seed).normal(0, 0.3, (18, 20, 30))
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=18, freq="MS"),
        "lat": ("lat", np.linspace(57, 0, 20), {"units": "degrees_north"}),
        "lon": np.arange(30) * 12.0,
        "area": (("lat", "lon"), np.arange(600.0).reshape(20, 30)),
    }
    return xr.DataArray(np.where(LAND, np.nan, values), coordinates, ("time", "lat", "lon"), "sst")


def stacked(cube, *features):
    rows = cube.transpose(..., *features).to_numpy().reshape(-1, np.prod([cube.sizes[name] for name in features]))
    return rows[~np.isnan(rows).all(axis=1)]


def check_map(labels):
    assert_array_equal(np.asarray(labels) == -1, LAND)
    assert same_partition(np.asarray(labels)[~LAND], ZONES[~LAND])


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a cube of a few kilobytes take several blocks and tiles, so that it is shuffled."""
    monkeypatch.setattr("bigclust.core.blocks.BLOCK_BYTES", 7000)
    monkeypatch.setattr("bigclust.engine.rechunking.BLOCK_BYTES", 3000)
    monkeypatch.setattr("bigclust.engine.rechunking._MOST_PIECES", 4)


@pytest.fixture
def store(tmp_path):
    ocean().to_zarr(tmp_path / "sst.zarr", encoding={"sst": {**PACKING, "chunks": (1, 20, 30)}})
    return tmp_path / "sst.zarr"


@pytest.mark.parametrize(("version", "chunks"), [(2, (1, 20, 30)), (3, (18, 1, 30)), (3, (5, 7, 11))])
def test_a_packed_cube_gives_xarrays_rows_in_any_chunking(tmp_path, small_blocks, version, chunks):
    ocean().to_zarr(path := tmp_path / "a.zarr", zarr_format=version, encoding={"sst": {**PACKING, "chunks": chunks}})
    expected = stacked(xr.open_zarr(path).sst, "time")
    for given in path, path / "sst", xr.open_zarr(path, mask_and_scale=False), xr.open_zarr(path, chunks=None).sst:
        assert_array_equal(matrix(given)[~LAND], expected)


@pytest.mark.parametrize("features", [["a"], ["d"], ["c", "a"], ["a", "b", "d"]])
def test_any_dimensions_can_be_the_features(small_blocks, features):
    cube = xr.DataArray(np.random.default_rng(0).random((5, 6, 7, 19), np.float32), dims=[*"abcd"])
    positions = [*map("abcd".index, features)]
    for given, names in (cube, features), (cube.chunk(a=1, c=(2, 5)), features), (cube.to_numpy(), positions):
        assert_array_equal(matrix(given, features=names).ravel(), stacked(cube, *features).ravel())


def test_a_chunk_for_each_time_step_is_read_once(cli, store, tmp_path, small_blocks, monkeypatch):
    reads, get = Counter(), zarr.storage.LocalStore.get

    def counting(self, key, *rest, **options):
        reads[key] += str(self.root).startswith(str(store)) and key.startswith("sst/c/")
        return get(self, key, *rest, **options)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counting)
    for command in ("fit", "-k", 3), ("predict", tmp_path / "fit"):
        assert cli(*command, store, "--no-report", "--out", tmp_path / command[0])[0] == 0
        assert list((+reads).values()) == [1] * 18
        reads.clear()
        check_map(xr.open_zarr(tmp_path / command[0] / "labels.zarr").cluster)


@pytest.mark.parametrize("n_steps", [25_000, 250_000, 2_500_000])
def test_the_pieces_of_a_shuffle_stay_large(n_steps):
    """These are cubes of 0.1 to 10 TB, with a chunk for each step."""
    route = np.array(_route((8, 720, 1440), (n_steps, 1, 2**23 // n_steps)))
    assert (4 * np.minimum(route[1:], route[:-1]).prod(axis=1) > 60_000).all()
    assert len(route) <= 4
    assert (4 * route.prod(axis=1) < 40e6).all()


@pytest.mark.parametrize("where", ["threads", pytest.param("cluster", marks=pytest.mark.slow)])
def test_a_shuffle_shows_its_progress(cli, request, store, tmp_path, small_blocks, where):
    there = ["--cluster", request.getfixturevalue("cluster").scheduler_address] if where == "cluster" else []
    assert "Rechunking" in cli("fit", store, "-k", 3, *there, "--no-report", "--out", tmp_path / "out")[1]


def test_the_result_folder_has_a_map_with_coordinates_and_pictures(cli, store, tmp_path):
    fit = "fit", store, "--features", "time", "--variable", "sst", "-k", 3, "--out", (out := tmp_path / "out")
    assert cli(*fit)[0] == 0
    check_map(labels := xr.open_zarr(out / "labels.zarr").cluster)
    assert labels.dtype == np.int32
    assert labels.coords.to_dataset().identical(ocean().isel(time=0, drop=True).coords.to_dataset())
    assert read_record(out)["n_masked_cells"] == LAND.sum()
    assert all(f'alt="{title}"' in (out / "report.html").read_text() for title in ("Label map", "Mean curves"))
    centres = pd.read_csv(out / "model/centers.csv")["time 2020-03-01"]
    assert_allclose(centres, [ocean()[2].where(labels == n).mean() for n in range(3)], atol=0.01)
    assert "already holds" in cli(*fit)[1]
    zarr.open_array(store / "lon")[0] = -1
    assert "other data" in cli(*fit)[1]


def test_estimators_give_maps(store, small_blocks, monkeypatch):
    model = bc.KMeans(3, random_state=0).fit(cube := xr.open_zarr(store).sst)
    check_map(model.labels_)
    assert model.labels_.lat.identical(cube.lat)
    assert_array_equal(model.transform(cube).fillna(0).argmin("feature").where(~LAND, -1), model.labels_)
    assert_array_equal(model.predict(ocean(1)[::-1, 5:].transpose("lon", "time", "lat")), model.labels_[5:].T)
    assert_array_equal(model.predict(stacked(cube, "time")), model.labels_.to_numpy()[~LAND])
    check_map(bc.KMeans(3, random_state=0).fit_predict(bc.read(np.ma.masked_invalid(ocean().data), features=0)))
    monkeypatch.setattr("bigclust.api.outputs._MOST_EAGER_MAP_VALUES", 0)
    lazy = bc.KMeans(3, random_state=0).fit(store)
    assert isinstance(lazy.labels_.data, da.Array)
    assert_array_equal(lazy.labels_, model.labels_)
    assert_array_equal(pickle.loads(pickle.dumps(lazy)).transform(store), model.transform(cube.compute()))


def test_weights_and_labels_are_given_for_cells():
    cube = ocean()
    weights = np.cos(np.deg2rad(cube.lat))
    model = bc.KMeans(1).fit(cube, sample_weight=weights)
    assert_allclose(model.cluster_centers_[0], cube.weighted(weights).mean(["lat", "lon"]))
    score = bc.metrics.calinski_harabasz_score
    assert score(cube, ZONES) == pytest.approx(score(stacked(cube, "time"), ZONES[~LAND]))


def test_weights_and_classes_are_matched_by_their_coordinates():
    weights = np.cos(np.deg2rad((cube := ocean()).lat))
    model = bc.KMeans(1).fit(cube, sample_weight=weights.sortby("lat"))
    assert_allclose(model.cluster_centers_[0], cube.weighted(weights).mean(["lat", "lon"]))
    known = cube[0].copy(data=np.where(np.arange(30) % 5, -1, ZONES)).sortby("lat").T
    assert_array_equal(bc.MixtureModel(3, random_state=0).fit(cube, known=known).labels_, np.where(LAND, -1, ZONES))
    for wrong, message in (weights.assign_coords(lat=cube.lat + 1), "lat of sample_weight"), (cube, "has the dim"):
        with pytest.raises(bc.InputError, match=message):
            bc.KMeans(1).fit(cube, sample_weight=wrong)


def test_several_cuts_make_a_last_dimension():
    model = bc.AgglomerativeClustering(3).fit(ocean())
    assert model.cut([2, 3]).isel(feature=1).equals(model.labels_)


def test_maps_are_compared_by_their_coordinates_without_masked_cells():
    left, right = (bc.KMeans(k, random_state=0).fit_predict(ocean()) for k in (2, 5))
    assert bc.metrics.adjusted_rand_score(left.where(left >= 0), right.sortby("lat").T) == pytest.approx(
        adjusted_rand_score(left.data[~LAND], right.data[~LAND])
    )
    weights = np.cos(np.deg2rad(left.lat))
    assert bc.metrics.contingency_matrix(left, right, sample_weight=weights).sum() == pytest.approx(
        float((weights * (left >= 0)).sum())
    )


def test_an_undeclared_fill_value_is_masked_as_it_is_in_a_file():
    for cube in (filled := ocean().fillna(9.96921e36)), filled.chunk(time=1):
        with pytest.warns(UserWarning, match="is read as missing"):
            check_map(bc.KMeans(3, random_state=0).fit_predict(cube))


def test_pairs_name_cells():
    labels = bc.KMeans(3, cannot_link=[(400, 401)], must_link=[(130, 599)], random_state=0).fit_predict(ocean())
    labels = labels.data.ravel()
    assert labels[400] != labels[401] and labels[130] == labels[599]
    with pytest.raises(bc.InputError, match="masked or outside the grid: 5"):
        bc.KMeans(3, must_link=[(5, 599)]).fit(ocean())


def test_a_rotated_grid_is_recognised():
    check_map(bc.KMeans(3, random_state=0).fit_predict(ocean().rename(lat="grid_latitude", lon="grid_longitude")))


def test_netcdf_is_referred_to_xarray(tmp_path):
    (path := tmp_path / "a.nc").write_bytes(b"CDF\x01")
    with pytest.raises(bc.InputError, match="Open it with xarray"):
        bc.read(path)


def test_variables_may_order_their_dimensions_differently():
    bands = xr.Dataset({"a": ocean().variable[5], "b": ocean().variable[9].T})
    assert_array_equal(matrix(bands, variable=["a", "b"])[~LAND], stacked(ocean()[[5, 9]], "time"))


def test_a_rasters_nodata_is_masked():
    check_map(bc.KMeans(3, random_state=0).fit_predict(ocean().fillna(0).assign_attrs(nodata=0)))


def test_a_stacked_dimension_keeps_its_index():
    cells = ocean().stack(cell=["lat", "lon"])
    check_map(bc.KMeans(3, random_state=0).fit_predict(bc.read(cells, features="time")).unstack().sel(lat=ocean().lat))


def test_packed_coordinates_are_decoded(tmp_path):
    cube, path = ocean().rename(time="depth").assign_coords(depth=np.arange(18) / 2), tmp_path / "a.zarr"
    packing = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    cube.to_zarr(path, encoding={"depth": packing, "lon": packing})
    model = bc.KMeans(3, random_state=0).fit(path)
    assert_array_equal(model.labels_.lon, cube.lon)
    assert "_FillValue" not in model.labels_.lat.attrs
    assert_array_equal(model.predict(cube), model.labels_)


def test_a_mixture_takes_a_map_of_classes_and_fills_gaps():
    known, gappy = np.where(np.arange(30) % 5, -1, ZONES), ocean()
    gappy[0, 15, 25] = np.nan
    model = bc.MixtureModel(3, random_state=0).fit(ocean(), known=known)
    assert_array_equal(model.labels_, np.where(LAND, -1, ZONES))
    assert model.impute(gappy)[15, 25, 0] == pytest.approx(280 + 5 * np.sin(4), abs=0.1)


def test_a_cube_and_its_map_may_be_at_a_url(cli, store, small_blocks):
    memory, url = fsspec.filesystem("memory"), f"memory://{store.parent.name}"
    memory.put(str(store), f"{url}/sst.zarr", recursive=True)
    assert cli("fit", f"{url}/sst.zarr/sst", "-k", 3, "--no-report", "--out", f"{url}/out")[0] == 0
    check_map(labels := xr.open_zarr(f"{url}/out/labels.zarr").cluster)
    assert_array_equal(labels.lon, ocean().lon)
    memory.rm(url, recursive=True)


def test_bands_may_be_variables_and_are_matched_by_name(cli, tmp_path):
    bands = ocean()[:3].assign_coords(time=["red", "green", "blue"])
    bands.to_dataset("time").to_zarr(path := tmp_path / "a.zarr")
    assert "choose with --variable" in cli("fit", path, "--out", tmp_path / "out")[1]
    assert cli("fit", path, "--variable", "red,green,blue", "-k", 3, "--no-report", "--out", tmp_path / "out")[0] == 0
    check_map(bc.load(tmp_path / "out").predict(bc.read(path, variable=["blue", "red", "green"])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda cube: cube[1:], "17 along time, but the model's are 18"),
        (lambda cube: cube.assign_coords(time=cube.time + np.timedelta64(1, "D")), "has 2020-01-02 where"),
        (lambda cube: cube.rename(time="depth"), "and not 'time', on which the model was fitted"),
        (lambda cube: cube.to_dataset(name="rain"), "has no variable 'sst'"),
        (lambda cube: cube * np.nan, "Every cell of the DataArray is masked"),
    ],
)
def test_predict_refuses_other_features(change, message):
    with pytest.raises(bc.InputError, match=message):
        bc.KMeans(3).fit(ocean()).predict(change(ocean()))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (ocean().expand_dims(depth=2), {}, "Name those that make a row's features"),
        (ocean(), {"features": "month"}, "and not 'month'"),
        (ocean(), {"features": ["time", "lat", "lon"]}, "cannot all be features"),
        (xr.Dataset({"sst": ocean(), "land": ocean()[0].isnull()}), {}, "choose with --variable"),
        (xr.Dataset({"sst": ocean(), "land": ocean()[0].isnull()}), {"variable": ["sst", "land"]}, "same dimensions"),
        (pd.DataFrame({"a": [1.0]}), {"features": "a"}, "are for cubes"),
    ],
)
def test_unclear_settings_are_refused(data, settings, message):
    with pytest.raises(bc.InputError, match=message):
        bc.read(data, **settings)


@pytest.mark.slow
def test_a_cluster_gives_the_same_map(cli, cluster, store, tmp_path, small_blocks):
    here = bc.KMeans(5, random_state=0).fit_predict(xr.open_zarr(store))
    there = "--cluster", cluster.scheduler_address, "--no-report", "--out", tmp_path / "out"
    assert cli("fit", store, "-k", 5, *there)[0] == 0
    assert_array_equal(xr.open_zarr(tmp_path / "out/labels.zarr").cluster, here)


def test_an_interrupted_fit_resumes(cli, store, tmp_path, small_blocks, monkeypatch):
    fit = "fit", store, "-k", 3, "--no-report", "--out", tmp_path / "out"
    with monkeypatch.context() as patch, dask.config.set({"bigclust.checkpoint-interval": 0}):
        patch.setattr("bigclust.pipeline.job.Job._label", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cli(*fit)
    assert cli(*fit)[0] == 0
    check_map(xr.open_zarr(tmp_path / "out/labels.zarr").cluster)


def n_pieces(labels):
    return sum(ndimage.label(labels == cluster)[1] for cluster in range(labels.max() + 1))


@pytest.mark.parametrize("linkage", ["ward", "complete"])
def test_regions_are_those_of_scikit_learn(linkage):
    graph = grid_to_graph(20, 30, mask=~LAND)
    expected = AgglomerativeClustering(9, connectivity=graph, linkage=linkage).fit_predict(stacked(ocean(), "time"))
    labels = bc.AgglomerativeClustering(9, connectivity="grid", linkage=linkage).fit_predict(ocean())
    assert same_partition(labels.to_numpy()[~LAND], expected)


def test_regions_do_not_cross_a_mask_unless_islands_outnumber_them(cli, tmp_path):
    cube = ocean().fillna(-9999)  # This marker is found only once the rows have been read.
    cube[:, :, 10], cube[3:9, 12, 15] = np.nan, np.nan
    cube.to_zarr(path := tmp_path / "a.zarr")
    regions = "--method", "hierarchical", "--set", "model.connectivity=grid"
    assert cli("fit", path, "-k", 5, *regions, "--no-report", "--out", tmp_path / "out")[0] == 0
    labels = xr.open_zarr(tmp_path / "out/labels.zarr").cluster.to_numpy()
    assert_array_equal(labels == -1, LAND | (np.arange(30) == 10))
    assert n_pieces(labels) == 5

    cube = ocean()
    cube[:, 0, [1, 4, 28]] = cube[:, 4, [5, 5, 28]].to_numpy()
    with pytest.warns(UserWarning, match="4 islands"):
        labels = bc.AgglomerativeClustering(3, connectivity="grid").fit_predict(cube).to_numpy()
    assert same_partition(labels[labels >= 0], ZONES[labels >= 0])


def test_regions_cross_the_last_longitude_of_a_globe():
    cube = ocean().roll(lon=5).fillna(ocean()[:, 5, 5].data[:, None, None])[:, 3:]
    for connectivity, expected in ("globe", True), ("grid", False):
        labels = bc.AgglomerativeClustering(3, connectivity=connectivity).fit_predict(cube).to_numpy()
        assert (labels[-1, 0] == labels[-1, -1]) == expected
    with pytest.raises(bc.InputError, match="joins the cells of a cube"):
        bc.AgglomerativeClustering(connectivity="grid").fit(np.eye(4))
