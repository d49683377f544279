"""Cluster files: a site's settings, apart from any pipeline. docs/clusters.md describes each key."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationError, model_validator

from dcdask.errors import PipelineError, UsageError, suggest
from dcdask.pipeline import yaml_text
from dcdask.pipeline.schema import OneOrMany, Section, explained, refusal
from dcdask.sizes import parse_bytes

ClusterLike = str | os.PathLike[str] | Mapping[str, Any]
MOST_WORKERS = 100_000
_WORDS = {1: "seconds second sec s", 60: "minutes minute min m", 3600: "hours hour h", 86400: "days day d"}
_UNITS = {word: length for length, words in _WORDS.items() for word in words.split()}
_CREDENTIALS = ["AWS_ENDPOINT_URL*", "AWS_*REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]


def seconds(text: str) -> int:
    """Of `90s`, `2h`, `1h 30m`, `01:30:00` or `2-00:00:00`. Batch systems disagree on what `30` or `30:00` is."""
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):(\d\d):(\d\d)", text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    term = rf"(\d{{1,9}}(?:\.\d{{1,9}})?) ?({'|'.join(_UNITS)}) ?"
    if re.fullmatch(f"(?:{term}){{1,4}}", text.lower()):
        return round(sum(float(number) * _UNITS[unit] for number, unit in re.findall(term, text.lower())))
    return 0


def _duration(text: str) -> str:
    if not seconds(text):
        raise ValueError(f"'{text}' is not a length of time. Write it as 30m, 2h or 01:30:00")
    return text


def _amount(text: str) -> str:
    if not 10**8 <= parse_bytes(text, "it") <= 10**15:
        raise ValueError(f"'{text}' is not between 100MB and 1PB. Give it with a unit, such as 2GB")
    return text


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


Duration = Annotated[str, AfterValidator(_duration)]
Amount = Annotated[str, AfterValidator(_amount)]
Count = Annotated[int, Field(ge=1, le=MOST_WORKERS)]
Word = Annotated[str, _matching(r"[\w.,:@/+=\[\]-]+", "a name. Use letters, digits and . , : @ / + = - only")]
Line = Annotated[str, _matching(r"[^\0\n\r]+", "one line of text")]
Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")]
Value = Annotated[str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)]


class Local(Section):
    kind: Literal["local"]
    workers: Count | None = None
    memory: Amount | None = None


class Driver(Section):
    memory: Amount = "4GB"
    walltime: Duration = "24h"


class Site(Section):
    """What all farms share."""

    workers: Count
    memory: Amount = "2GB"
    wait: Duration = "30m"
    idle: Duration = "2m"
    python: Line | None = None
    interface: Word | None = None
    worker_options: list[Word] = Field(default_factory=list)
    environment: dict[Variable, Annotated[Value, _matching(r"[^\0]*", "text")]] = Field(default_factory=dict)
    forward: Annotated[list[Line], OneOrMany] = Field(
        default_factory=lambda: [*_CREDENTIALS, "XRD_*", "DCDASK_RETRY_SECONDS"]
    )
    driver: Driver = Field(default_factory=Driver)

    @property
    def memory_bytes(self) -> int:
        return parse_bytes(self.memory, "memory")


class Batch(Site):
    workers_per_job: Count = 1
    setup: Annotated[list[str], OneOrMany] = Field(default_factory=list)
    folder: Line = "~/.dcdask/jobs"
    host: Word | None = None
    port: Annotated[int, Field(ge=0, lt=2**16)] = 0
    dashboard: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.workers_per_job > self.workers:
            raise refusal("this is more than `workers`. Lower it, or raise that.", "workers_per_job")
        if self.host and self.interface:
            raise refusal("`interface` gives the scheduler's address too. Keep one of the two.", "host")
        return self


class Slurm(Batch):
    kind: Literal["slurm"]
    partition: Word | None = None
    account: Word | None = None
    walltime: Duration = "1h"
    directives: Annotated[list[Line], OneOrMany] = Field(default_factory=list)


class HTCondor(Batch):
    kind: Literal["htcondor"]
    disk: Amount = "1GB"
    directives: dict[Word, Annotated[Value, _matching(r"[^\0\n\r]*", "one line")]] = Field(default_factory=dict)


class Kubernetes(Site):
    kind: Literal["kubernetes"]
    image: Word
    namespace: Word | None = None
    wait: Duration = "10m"
    idle: Duration = "5m"
    cpu: Word = "1"
    connect: Literal["service", "port-forward"] | None = None
    pod: dict[str, JsonValue] = Field(default_factory=dict)
    container: dict[str, JsonValue] = Field(default_factory=dict)


ClusterFile = Local | Slurm | HTCondor | Kubernetes
_KINDS: dict[str, type[ClusterFile]] = {"local": Local, "slurm": Slurm, "htcondor": HTCondor, "kubernetes": Kubernetes}


def load_cluster(cluster: ClusterLike) -> ClusterFile:
    """The settings in a file or dict. A relative `folder` is relative to the file."""
    try:
        if isinstance(cluster, Mapping):
            return _validated(cluster, "The cluster", Path.cwd())
        path = Path(cluster).expanduser()
        return _validated(yaml_text.read(path, "cluster file"), str(path), path.parent)
    except PipelineError as error:
        raise UsageError(str(error)) from None


def _validated(data: Any, origin: str, base: Path) -> ClusterFile:
    if not isinstance(data, Mapping) or "kind" not in data:
        raise UsageError(f"{origin} does not say which kind of cluster it is. Add `kind:` {', '.join(_KINDS)}.")
    if (kind := str(data["kind"]).lower()) not in _KINDS:
        raise UsageError(f"{origin}: unknown kind '{data['kind']}'. {suggest(kind, _KINDS)}")
    try:
        given = {key: _plain(value) for key, value in data.items() if value is not None}
        settings = _KINDS[kind].model_validate(given | {"kind": kind})
    except ValidationError as error:
        raise explained(error, data, origin) from None
    if isinstance(settings, Batch):
        return settings.model_copy(update={"folder": os.path.abspath(base / os.path.expanduser(settings.folder))})
    return settings


def _plain(value: Any) -> Any:
    """Without the YAML library's own kinds of numbers and containers."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), value)
