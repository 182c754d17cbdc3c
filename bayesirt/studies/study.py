"""Running a study's replications, here or on an executor."""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from bayesirt.api.fit import Fit
from bayesirt.api.model import Model
from bayesirt.data.responses import Responses
from bayesirt.errors import ConvergenceWarning, DataError, DataWarning, ModelError, silenced, warn
from bayesirt.model.checking import checked_design
from bayesirt.model.spec import Spec
from bayesirt.results.summaries import level
from bayesirt.storage.atomic import write_file
from bayesirt.storage.plain import decode, encode
from bayesirt.studies.results import COLUMNS, Results, recovery

type Measure = Callable[[Fit, xr.Dataset], pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Study:
    """A model, true values, and how to fit and measure each replication.

    Parameters
    ----------
    model : Model
        On data or on a `Responses.design`. It is both simulated from and fitted.
    parameters : dict, optional
        True values, as in `Model.simulate`. The rest are drawn anew for each replication.
    fit : dict, optional
        Arguments for `Model.fit`.
    seed : int
        A replication's result depends only on this and on its number.
    ci_prob : float, optional
    simulate : callable, optional
        In place of the model's own: from a seed to `Responses` and the true values.
    measure : callable, optional
        In place of `recovery`: from a fit and the true values to a table.
    """

    model: Model
    parameters: Mapping[str, Any] = field(default_factory=dict)
    fit: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    ci_prob: float = field(default_factory=lambda: level(None))
    simulate: Callable[[int], tuple[Responses, xr.Dataset]] | None = None
    measure: Measure | None = None

    def __post_init__(self) -> None:
        if self.model.extension is not None:
            raise ModelError("A study cannot simulate added variables. Use the model without them.")

    def _simulated(self, number: int) -> tuple[Responses, xr.Dataset, int]:
        first, second = np.random.SeedSequence([self.seed, number]).generate_state(2).tolist()
        data, truth = self.simulate(first) if self.simulate else self.model.simulate(first, self.parameters)
        return data, truth, second

    def replicate(self, number: int) -> dict[str, Any]:
        """Run one replication. A failure is recorded, not raised."""
        start = time.perf_counter()
        try:
            data, truth, seed = self._simulated(number)
            with silenced(ConvergenceWarning, DataWarning):
                model = Model(checked_design(self.model.design.spec, data))
                fit = model.fit(**{**self.fit, "seed": seed, "progressbar": False})
            if not fit.draws.record.finished:
                raise KeyboardInterrupt
            found = {
                "status": "converged" if fit.diagnose().ok else "unconverged",
                "message": " ".join(fit.diagnose().problems),
                "gradients": int(fit.draws.statistics["n_steps"].sum()),
                "table": (self.measure or partial(recovery, ci_prob=self.ci_prob))(fit, truth),
            }
        except Exception as error:
            found = {
                "status": "failed",
                "message": f"{type(error).__name__}: {error}",
                "gradients": 0,
                "table": pd.DataFrame(),
            }
        return found | {"replication": number, "seconds": time.perf_counter() - start}

    def _fingerprint(self) -> str:
        """What must stay the same for stored replications to belong to this study."""
        data, _, _ = self._simulated(0)
        settings = {name: value for name, value in sorted(self.fit.items()) if name != "cores"}
        measure = getattr(getattr(self.measure, "func", self.measure), "__qualname__", "")
        given = {
            name: np.round(own, 9) if isinstance(own, np.ndarray) else own for name, own in self.parameters.items()
        }
        described = [_described(self.model.design.spec), str(given), settings, self.seed, self.ci_prob, measure]
        rows = pd.util.hash_pandas_object(data.to_frame()).to_numpy()
        return hashlib.sha256(json.dumps(described, default=str).encode() + rows.tobytes()).hexdigest()

    def run(
        self,
        replications: int,
        folder: str | Path | None = None,
        *,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> Results:
        """Run the replications that `folder` does not hold yet.

        Parameters
        ----------
        replications : int
        folder : str or pathlib.Path, optional
            Each replication is written here as it ends, so a study resumes after an interruption.
            Those that failed are tried again.
        executor : concurrent.futures.Executor, optional
            Where to run them; by default in this process. Each process compiles the model once.
        progressbar : bool

        Returns
        -------
        Results
        """
        if not (isinstance(replications, int | np.integer) and replications >= 1):
            raise ModelError(f"replications must be a whole number of at least 1, not {replications!r}.")
        store = _Store(None if folder is None else Path(folder), self._fingerprint())
        done = {number: found for number in range(replications) if (found := store.read(number))}
        waiting = [number for number in range(replications) if number not in done]
        # Other libraries set and restore these two as they go, and in threads they restore each other's.
        with warnings.catch_warnings(), threadpool_limits():
            futures = {executor.submit(self.replicate, number): number for number in waiting} if executor else {}
            ended = (
                (_outcome(f, futures[f]) for f in as_completed(futures)) if executor else map(self.replicate, waiting)
            )
            try:
                for found in track(
                    ended, "Replications", len(waiting), console=Console(stderr=True), disable=not progressbar
                ):
                    done[found["replication"]] = store.write(found)
            finally:
                for future in futures:
                    future.cancel()

        records = [done[number] for number in range(replications)]
        runs = pd.DataFrame(records).drop(columns="table").set_index("replication")
        if len(failed := runs[runs["status"] == "failed"]):
            warn(
                f"{len(failed)} of {replications} replications failed. The first: {failed['message'].iloc[0]}",
                UserWarning,
            )
        tables = [
            own["table"].assign(replication=own["replication"], status=own["status"])
            for own in records
            if len(own["table"])
        ]
        return Results(runs, pd.concat(tables or [pd.DataFrame(columns=[*COLUMNS, "status"])], ignore_index=True))


def _described(spec: Spec) -> dict[str, Any]:
    """A model as the fingerprint sees it. A change here would make every study's folder a stranger's."""
    priors = {key: {"distribution": prior.distribution, **prior.parameters} for key, prior in spec.priors.items()}
    classes = {"classes": spec.classes, "shared": list(spec.shared)}
    fixed = {f"fixed_{name}": encode(value) for name, value in {"guessing": None, **spec.fixed}.items()}
    families = spec.families if isinstance(spec.families, str) else list(spec.families.values())
    anchors = {"anchors": encode(spec.anchors)}
    anchors |= {name: True for name in ("exact_anchors", "keep_drifted") if getattr(spec, name)}
    return {"model": families, **spec.formulas, "priors": priors, **classes, **fixed, **anchors}


def _outcome(future: Any, number: int) -> dict[str, Any]:
    """A replication's record, also where its worker died."""
    if (error := future.exception()) is None:
        return future.result()
    if not isinstance(error, Exception):
        raise error
    message = f"{type(error).__name__}: {error}"
    return {
        "status": "failed",
        "message": message,
        "gradients": 0,
        "table": pd.DataFrame(),
        "replication": number,
        "seconds": 0.0,
    }


@dataclass(frozen=True)
class _Store:
    """One JSON file for each replication."""

    folder: Path | None
    fingerprint: str

    def read(self, number: int) -> dict[str, Any] | None:
        if self.folder is None or not (path := self.folder / f"replication_{number}.json").exists():
            return None
        try:
            found = decode(json.loads(path.read_text(encoding="utf-8")))
        except ValueError as error:
            raise DataError(f"{path} is damaged. Delete it, and that replication will run again.") from error
        if found.pop("study", None) != self.fingerprint:
            raise DataError(f"{self.folder} holds a study with another model, truth or seed. Use a new folder.")
        return None if found["status"] == "failed" else found

    def write(self, found: dict[str, Any]) -> dict[str, Any]:
        if self.folder is not None:
            text = json.dumps(encode(found | {"study": self.fingerprint}))
            write_file(self.folder / f"replication_{found['replication']}.json", text.encode())
        return found
