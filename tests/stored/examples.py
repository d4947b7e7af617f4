"""Where the examples of the second formats lie, and what they were made from."""

from pathlib import Path

from nilm_etl.simulation import Pilot

HERE = Path(__file__).parent
LAKE, PATTERNS, READINGS = (HERE / f"{it}-format-2" for it in ("lake", "pattern-state", "readings-model"))
MODEL = HERE / "release-0.1.0" / "registry"  # which is never written again
# Two nights are stored, and the tests add the third. The second home's clamp is reversed.
PILOT = Pilot(homes=2, nights=3, seconds=60, appliances=("Kettle", "Laptop"), sample_rate=2000)
KEY = "an-example-and-no-secret"
