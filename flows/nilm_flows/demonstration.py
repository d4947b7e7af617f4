"""`nilm demo`: the whole product on simulated data."""

import shlex
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shutil import which
from typing import Any

import nilm_etl
import nilm_models
from nilm_etl.batch.identity import source_name
from nilm_etl.core.compute import Compute
from nilm_etl.core.errors import InputError
from nilm_etl.core.paths import Location, local_path
from nilm_etl.core.progress import log
from nilm_etl.core.storage import Storage
from nilm_etl.homes import read_homes
from nilm_etl.parsing.dates import DAY_S
from nilm_etl.simulation import Pilot, simulate, simulate_homes, simulate_mains
from nilm_etl.simulation.meters import simulate_meter_export
from nilm_flows.pipeline import check_outputs, model_steps, sources_in
from nilm_flows.runtime import Steps, run_as_flow

_READINGS_STEPS = 90  # enough for three appliances, in a few seconds


@dataclass(frozen=True)
class DemoSummary:
    out: Path
    steps: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        nilm = "nilm" if which("nilm") else shlex.quote(sys.argv[0])
        return f"""
The demo is done. All its data is simulated, so its accuracy says nothing about real houses.

Reports to open in a browser:
  {self.out / "report.html"}  how well the model names appliances at sites that it has not seen
  {self.out / "disaggregation" / "report.html"}  events and energy on a house's mains
  {self.out / "fleet" / "report.html"}  four homes after three nights, two of them with a faulty sensor
  {self.out / "readings" / "report.html"}  a home whose meter gives only a reading a minute
  {self.out / "patterns" / "report.html"}  how an office's consumption changed over a year

Try next:
  {nilm} status --lake {shlex.quote(str(self.out / "fleet" / "lake"))}
  {nilm} serve --model {shlex.quote(str(self.out / "model"))}    and open http://127.0.0.1:3000
  {nilm} run YOUR_RECORDINGS --out results"""


def demo(out: Location = "nilm-demo", *, compute: Compute | None = None) -> DemoSummary:
    """Simulate appliances, homes and an office, and take them through every step.

    Parameters
    ----------
    out : path
        The folder for everything that is made. It is new, or that of an earlier demo.
    compute : Compute, optional
        Where the work runs. Default: a worker for each core of this machine.

    Returns
    -------
    DemoSummary
        `steps` has what each step's function returned, by the step's name.

    Raises
    ------
    InputError
        If `out` is a URL, or holds results that are not the demo's.
    """
    out = local_path(out, "the demo's folder")
    folder = Storage.at(out)
    archive, mains, office = (out / "simulated" / name for name in ("appliances", "mains", "office.csv"))
    check_outputs(folder)
    if others := sources_in(folder) - {source_name(archive)}:
        raise InputError(f"{out} holds the results of {min(others)}: name another --out for the demo")

    def simulate_all() -> str:
        made = [simulate(archive, sites=9), simulate_mains(mains, seconds=900)]
        return "\n".join(
            [*map(str, made), f"Simulated a year of an office's meters in {simulate_meter_export(office)}"]
        )

    pilot = Pilot(homes=4, nights=3, seconds=60)
    deliveries, fleet_lake = out / "simulated" / "deliveries", out / "fleet" / "lake"

    def run_night(night: int) -> str:
        """What the nightly flow does."""
        pilot.deliver(deliveries, night)
        ingested = nilm_etl.ingest(deliveries, fleet_lake, options=pilot.options, compute=compute)
        return f"{ingested}\n{nilm_models.disaggregate_lake(fleet_lake, out / 'model', compute=compute)}"

    log.info("This demo runs on simulated data, and takes a minute or two.")
    steps: Steps = {
        "simulate": simulate_all,
        **model_steps(archive, folder, recipe="light", folds=3, compute=compute),
        "score": partial(
            nilm_models.score_lake, out / "lake", out / "model", out / "scores.parquet", compute=compute
        ),
        "disaggregate": partial(
            nilm_models.disaggregate, mains, out / "model", out / "disaggregation", compute=compute
        ),
        **{f"night {night + 1}": partial(run_night, night) for night in range(pilot.nights)},
        "fleet report": partial(nilm_models.report_fleet, fleet_lake, out / "fleet", compute=compute),
        "readings": partial(show_readings, out, compute),
        "patterns": partial(nilm_models.track_patterns, office, out / "patterns", compute=compute),
    }
    return DemoSummary(out, run_as_flow("nilm-demo", steps))


def show_readings(out: Path, compute: Compute | None) -> str:
    """Three homes with sub-meters teach a small model, which splits the mains of a fourth."""
    homes, model = out / "simulated" / "readings", out / "readings-model"
    simulate_homes(homes, sites=4, seconds=5 * DAY_S, appliances=["Fridge", "Kettle", "Microwave"])
    *labelled, new = sorted(homes.glob("*.csv"))
    trained = nilm_models.train_readings(
        read_homes(labelled), model, intervals=["1min"], steps=_READINGS_STEPS, compute=compute
    )
    return f"{trained}\n{nilm_models.disaggregate_readings(read_homes(new), model, out / 'readings')}"
