"""Starts or connects to the Dask cluster that a pipeline names, using each deployment library's own class."""

import inspect
import logging
import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import dask
from dask.utils import parse_timedelta

from bigclust.core.errors import InputError, RunError, SettingError, check_choice, check_count
from bigclust.pipeline import documents
from bigclust.pipeline.documents import check_keys

# By default, a scheduler serves its dashboard on every network interface.
_DASHBOARD = {"dashboard_address": "127.0.0.1:0"}
_CLASSES = {
    "local": "distributed:LocalCluster",
    "slurm": "dask_jobqueue:SLURMCluster",
    "kubernetes": "dask_kubernetes.operator:KubeCluster",
    "gateway": "dask_gateway:GatewayCluster",
}
_KINDS = "threads", "scheduler", *_CLASSES


@dataclass(frozen=True)
class Cluster:
    """The settings of a Dask cluster. The fields are the keys of a cluster file."""

    kind: str = "threads"
    options: Mapping[str, Any] = field(default_factory=dict)
    security: Mapping[str, Any] | None = None
    """The arguments of `distributed.Security`."""
    scale: int | None = None
    adapt: Mapping[str, Any] | None = None
    timeout: str | float = "10 minutes"
    """How long the run waits without any worker before it fails."""

    @property
    def is_remote(self) -> bool:
        return self.kind != "threads"


def describe_cluster(given: str | Mapping[str, Any] | None) -> Cluster:
    """Return the settings given by a cluster file's path or content, or by a scheduler's address."""
    if not isinstance(given, str):
        return _parse_cluster(given or {})
    if given.startswith(("tcp://", "tls://")) or given.rpartition(":")[2].isdigit():
        return Cluster("scheduler", {"address": given})
    with documents.locating_errors(document := documents.load(given)):
        return _parse_cluster(document)


@contextmanager
def connect(cluster: Cluster, memory: int | None) -> Iterator[None]:
    """Run engines on the cluster inside the `with` block. A cluster that was started here is closed afterwards."""
    with ExitStack() as stack:
        settings = {"bigclust.worker-timeout": cluster.timeout} if cluster.is_remote else dict(cluster.options)
        stack.enter_context(dask.config.set(settings))
        if cluster.is_remote:
            try:
                _start(cluster, memory, stack)
            except (TypeError, ValueError, FileNotFoundError) as error:
                raise InputError(f"The {cluster.kind} cluster cannot take its options: {error}") from error
            except (OSError, RuntimeError) as error:
                raise RunError(f"Cannot reach the {cluster.kind} cluster: {error}") from error
        yield


def _start(cluster: Cluster, memory: int | None, stack: ExitStack) -> None:
    from distributed import Client, Security

    options = dict(cluster.options)
    if cluster.security:
        options["security"] = Security(**{"require_encryption": True, **cluster.security})
    if cluster.kind == "scheduler":
        stack.enter_context(Client(**{"timeout": min(30, parse_timedelta(cluster.timeout)), **options}))
        return
    if cluster.kind == "local":
        loopback = {"host": "127.0.0.1", "protocol": "tls" if cluster.security else "tcp", **_DASHBOARD}
        options = {**loopback, "silence_logs": logging.ERROR, "memory_limit": memory or "auto", **options}
    elif cluster.kind == "slurm":
        options["scheduler_options"] = {**_DASHBOARD, **options.get("scheduler_options", {})}
    started = stack.enter_context(_cluster_class(cluster.kind)(**options))
    if cluster.adapt is not None:
        started.adapt(**cluster.adapt)
    elif cluster.scale is not None:
        started.scale(cluster.scale)
    stack.enter_context(started.get_client())


def _parse_cluster(given: Any) -> Cluster:
    if not isinstance(given, Mapping):
        raise SettingError("cluster", f"cluster must be a file, an address, or keys and values, not {given!r}.")
    check_keys("The cluster", given, vars(Cluster()))
    cluster = Cluster(**{key: value for key, value in given.items() if value is not None})
    check_choice("kind", cluster.kind, _KINDS)
    for key in "options", "security", "adapt":
        if not isinstance(given.get(key) or {}, Mapping):
            raise SettingError(key, f"The cluster's {key} must hold keys and values.")
    try:
        parse_timedelta(cluster.timeout)
    except (ValueError, KeyError, IndexError, AttributeError):
        raise SettingError("timeout", f"timeout must be a time such as '5 minutes', not {cluster.timeout!r}.") from None
    if cluster.scale is not None:
        check_count("scale", cluster.scale)
    if cluster.kind not in _CLASSES and (cluster.scale or cluster.adapt):
        raise SettingError("scale" if cluster.scale else "adapt", f"A cluster of kind {cluster.kind} cannot be scaled.")
    if cluster.kind == "threads":
        check_keys("The options of threads", cluster.options, ["num_workers"])
    elif cluster.kind == "scheduler" and not cluster.options.keys() & {"address", "scheduler_file"}:
        raise SettingError("options", "A cluster of kind scheduler needs options.address or options.scheduler_file.")
    elif cluster.kind in _CLASSES:
        parameters = inspect.signature(_cluster_class(cluster.kind)).parameters
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            check_keys(f"The options of {cluster.kind}", cluster.options, parameters)
    return cluster


def _cluster_class(kind: str) -> Any:
    try:
        return pkgutil.resolve_name(_CLASSES[kind])
    except ImportError as error:
        raise InputError(f"A cluster of kind {kind} needs bigclust's `{kind}` extra: {error}") from None
