"""From simulated waveforms to the status, the pages and the queries, with nothing made up between."""

import duckdb
import pytest

from nilm_etl.lake import ingest, rename
from nilm_etl.simulation import Pilot
from nilm_models import disaggregate_lake, erase, fleet_status, report_fleet
from nilm_models.fleet.pages import page_name


def test_a_pilot(manual, tmp_path):
    pilot, lake = Pilot(homes=4, nights=3, seconds=60, sample_rate=3200), tmp_path / "lake"
    for night in range(3):
        pilot.deliver(tmp_path / "source", night)
    ingest(tmp_path / "source", lake, options=pilot.options)
    assert all(site.pending and site.coverage is None for site in fleet_status(lake).sites)
    assert str(fleet_status(lake)).startswith("4 sites, not checked yet.")

    disaggregate_lake(lake)
    status = fleet_status(lake)
    assert {site.site for site in status.sites if site.has_problem} == set(pilot.faults.site)
    assert not status.notes
    true_kwh = pilot.energy.query("appliance != 'solar'").groupby("site").energy_wh.sum() / 1000
    for site in (site for site in status.sites if not site.has_problem):
        assert site.coverage == pytest.approx(60 / 86_400, rel=0.02)
        assert site.used_kwh == pytest.approx(true_kwh[site.site], rel=0.03)
        assert site.named_share == 0  # there is no model

    (tmp_path / "tariff.csv").write_text(manual("csv")[0])
    summary = report_fleet(lake, tmp_path / "out", tariff=tmp_path / "tariff.csv")
    assert all((tmp_path / "out" / page_name(site)).exists() for site in pilot.sites)
    views, *queries = manual("sql")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.execute(views.replace("'lake/", f"'{lake}/"))
        months, costs, *_ = [database.execute(query).fetchall() for query in queries]
    assert sum(cost for _, cost in costs) == pytest.approx(summary.cost)
    assert sum(row[-1] for row in months) == pytest.approx(summary.imported_kwh - summary.exported_kwh)

    gone, old, *kept = pilot.sites
    assert str(tmp_path / "out" / page_name(gone)) in erase(lake, gone).outputs
    rename(lake, old, "O'Brien")
    report_fleet(lake, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").glob("site-*")} == set(
        map(page_name, ["O'Brien", *kept])
    )
    assert not any(gone in path.read_text() for path in (tmp_path / "out").iterdir())
    assert str(tmp_path / "out" / "report.html") in erase(lake, "O'Brien", only_look=True).outputs
