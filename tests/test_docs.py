"""The manual's examples run, its references are complete, and its links lead somewhere."""

import argparse
import ast
import dataclasses
import inspect
import operator
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import BaseEstimator

import bigclust as bc
from bigclust.cli import build_parser, main
from bigclust.pipeline import documents, settings
from bigclust.pipeline.clusters import Cluster, describe_cluster
from bigclust.prepare.recipe import Recipe
from bigclust.registry import METHODS
from tests.conftest import ROOT
from tests.io.test_cubes import ocean
from tests.kernel_signatures import ADVICE, unlisted_signatures
from tests.prepare.test_curves import as_lists, planted
from tests.support import blobs, write_lake

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```\n", re.S | re.M)
SETTING_UP = "python3", "pip", "pytest", "cd"


def manual(name):
    return (ROOT / f"docs/{name}.md").read_text()


def flights(n_rows):
    generator = np.random.default_rng(0)
    times = pd.Timestamp("2013-01-01") + pd.to_timedelta(generator.integers(212 * 24, size=n_rows), "h")
    table = pd.DataFrame(blobs(n_rows, 3, 8)[0], columns=["dep_delay", "air_time", "distance"])
    return table.assign(month=times.month, day=times.day, time_hour=times, origin=generator.choice([*"ABC"], n_rows))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Every input that an example names. The folder `s3` stands in for `s3://`."""
    folder, (x, groups, _) = tmp_path_factory.mktemp("inputs"), blobs(600, 3, 3)
    table = pd.DataFrame(x + 50, columns=["age", "spend", "width"]).assign(customer_id=range(600))
    patients = table.assign(visits=groups * 3, key=range(1000, 1600), diagnosis=np.where(x[:, 0] % 1 < 0.2, groups, -1))
    places = pd.DataFrame(x[:, :2] / 1000 + [51, 0], columns=["lat", "lon"])
    lakes = {"lake": table, "s3/lake/events": table, "patients": patients, "pings": places, "shops": places}
    for name, rows in lakes.items():
        write_lake(folder / name, rows, [200, 400])
    table.to_parquet(folder / "points.parquet")
    table.to_csv(folder / "orders.csv", index=False)
    (folder / "together.csv").write_text("a,b\n1000,1001\n")
    (folder / "apart.csv").write_text("a,b\n1002,1003\n")
    np.save(folder / "queries.npy", x[:20])
    zarr.save_array(folder / "corpus.zarr", x)
    as_lists(planted()[0]).set_axis(["load", "hour"], axis=1).to_parquet(folder / "meters.parquet")
    ocean().to_zarr(folder / "sst.zarr", zarr_format=2)
    flights(700).to_parquet(folder / "flights.parquet")
    flights(700).to_parquet(folder / "s3/lake/flights", partition_cols=["month"], index=False)
    bc.KMeans(2).fit(flights(700)[["dep_delay", "distance"]]).save(folder / "s3/models/current")
    for name in "pipelines", "cluster_configs":
        shutil.copytree(ROOT / name, folder / name)
    return folder


def local(text):
    text = text.replace("s3://", "s3/")
    assert "://" not in text, "an example must not reach a service"
    return text


def check_cluster(given):
    try:
        describe_cluster(given)
    except bc.InputError as error:
        assert "` extra" in str(error)


def run_command(words, *, report=False):
    """In this process and on its threads, whichever cluster it names."""
    if "--cluster" in words:
        place = words.index("--cluster")
        check_cluster(words[place + 1])
        words = words[:place] + words[place + 2 :]
    build_parser().parse_args(words)
    command, *rest = map(local, words)
    if command == "compile":  # It takes minutes, and has tests of its own.
        return
    quick = ["--no-report"] * (command in ("fit", "predict", "run", "submit") and not report)
    assert main(["run" if command == "submit" else command, *rest, *quick]) == 0, words


def run_shell(script, **options):
    for line in script.replace("\\\n", " ").splitlines():
        for command in re.sub(r" 2?>>? \S+", "", line).split(" && "):
            program, *words = shlex.split(command, comments=True) or ["cd"]
            if (program := program.removeprefix(".venv/bin/")) == "bigclust":
                run_command(words, **options)
            elif program == "mv":
                shutil.move(*words)
            else:
                assert program in SETTING_UP, line


def run_yaml(text):
    """A file that is named in its first line is left for the commands that follow."""
    if name := re.match(r"# (\S+\.yaml)\n", text):
        with open(name[1], "w") as file:
            file.write(local(text))
    else:
        pod = documents.parse(text, "the CronJob")["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        run_shell(shlex.join(pod["containers"][0]["command"]))


def run_python(code, names):
    if "airflow" in code:
        keywords = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.keyword))
        run_shell(next(keyword.value.value for keyword in keywords if keyword.arg == "bash_command"))
    else:
        exec(compile(local(code), "an example", "exec"), names)


@pytest.mark.parametrize("page", [page for page in PAGES if FENCED.search(page.read_text())], ids=lambda p: p.stem)
def test_examples_run(page, inputs, tmp_path, monkeypatch):
    """A page's examples run in order, in one folder. What is not to be run is marked as `text`."""
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "user"))
    monkeypatch.setattr("bigclust.pipeline.demo._ROWS_PER_FILE", 100)
    names = {"__name__": "example"}
    runners = {
        "python": lambda code: run_python(code, names),
        "sh": lambda script: run_shell(script, report=page == README),
        "crontab": lambda line: run_shell(line.split(maxsplit=5)[5]),
        "yaml": run_yaml,
        "text": lambda _: None,
    }
    for language, example in FENCED.findall(page.read_text()):
        runners[language or "sh"](example)
    assert not unlisted_signatures(), ADVICE


def signature(name):
    found = inspect.signature(operator.attrgetter(name)(bc))
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return f"{name}{found.replace(parameters=bare, return_annotation=found.empty)}"


@pytest.mark.parametrize("name", [*bc.__all__, *(f"metrics.{name}" for name in bc.metrics.__all__)])
def test_the_api_reference_has(name):
    if name.endswith("Error"):
        assert f"`{name}`" in manual("api")
        return
    conventions, *sections = (" ".join(section.split()) for section in manual("api").split("\n## ")[1:])
    found = [section for section in sections if signature(name) in section]
    assert found, f"docs/api.md should say: {signature(name)}"
    if inspect.isclass(cls := operator.attrgetter(name)(bc)):
        own = {member for member, _ in inspect.getmembers(cls, callable)} - set(dir(BaseEstimator))
        public = (member for member in own if not member.startswith(("_", "set_")))
        assert not [member for member in public if not re.search(rf"`{member}[`(]", conventions + found[0])]


def test_the_command_reference_has_every_command_and_flag():
    [commands] = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    rows = {row.split("`")[1]: row for row in manual("commands").splitlines() if row.startswith("| `")}
    assert {start.split()[1] for start in rows if start.startswith("bigclust ")} == set(commands.choices)
    flags = {start.split()[0]: row for start, row in rows.items() if start.startswith("-")}
    actions = [a for parser in commands.choices.values() for a in parser._actions[1:] if a.option_strings]
    assert set(flags) == {action.option_strings[0] for action in actions}
    for action in actions:
        assert not (key := action.dest.partition("key:")[2]) or f"| `{key}` |" in flags[action.option_strings[0]]


def test_every_key_and_method_is_listed():
    nested = {
        "input": settings._INPUT_KEYS,
        "prepare": [field.name for field in dataclasses.fields(Recipe)],
        "model": ["method", "path", "warm_start", "match_ids"],
        "output": settings._OUTPUT_KEYS,
        "drift": ["limit", "ignore"],
    }
    wanted = {
        "pipelines": [*set(settings._SECTIONS) - set(nested), *(f"{s}.{key}" for s in nested for key in nested[s])],
        "clusters": [*vars(Cluster()), *(path.name for path in (ROOT / "cluster_configs").iterdir())],
        "methods": METHODS,
    }
    assert not [(page, key) for page, keys in wanted.items() for key in keys if f"`{key}`" not in manual(page)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", FENCED.sub("", page.read_text())):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)


def test_the_readme_reaches_every_page():
    table = README.read_text().partition("## Manual")[2]
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table]
