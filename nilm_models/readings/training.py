"""`nilm readings train`: from homes with sub-meters to a model folder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from nilm_etl.core.compute import Compute
from nilm_etl.core.lock import exclusive
from nilm_etl.core.paths import Location
from nilm_etl.core.wording import counted, in_words
from nilm_etl.homes import Home, Homes
from nilm_etl.lake import made_from
from nilm_models.model.folder import check_destination, save_model
from nilm_models.readings.members import STEPS, fit_models, training_samples
from nilm_models.readings.spellings import with_one_spelling


@dataclass(frozen=True)
class ReadingsTraining:
    """What `train_readings` made. As a string, it is what the command prints.

    Attributes
    ----------
    model, version : str
        The folder, and the hash of its content.
    sites : list of str
        Those that it learned from.
    appliances : dict of int to list of str
        What it reports at each interval, in seconds.
    notes : list of str
        Sentences on what was assumed or left out.
    """

    model: str
    version: str
    sites: list[str]
    appliances: dict[int, list[str]]
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        seen = (
            f"  A reading every {in_words(interval_s)}: {', '.join(names) or 'no appliance'}"
            for interval_s, names in self.appliances.items()
        )
        heading = (
            f"Model {self.version} in {self.model}, from {counted(len(self.sites), 'site')}. It reports:"
        )
        return "\n".join([heading, *seen, *self.notes])


def train_readings(
    homes: Iterable[Home],
    model: Location,
    *,
    intervals: Sequence[str] = (),
    steps: int = STEPS,
    seed: int = 0,
    compute: Compute | None = None,
) -> ReadingsTraining:
    """Train a model that splits a mains of power readings, and write its folder.

    Parameters
    ----------
    homes : iterable of Home
        As from `nilm_etl.homes.read_homes`, and read once. They may differ in interval and in which
        appliances are metered. A large fleet is sampled, so memory is bounded.
    model : path or URL
        The folder to write. A model there is replaced.
    intervals : sequence of str
        The intervals to train members for, such as "10s". By default those of 6s, 1min, 5min and 15min that
        enough of the readings can serve.
    steps : int
        The training steps of each member. Those for over a minute take a third of them.
    seed : int
        With the same data, libraries and kind of processor, a seed gives the same model.
    compute : Compute, optional
        Where the members train. By default, on this machine's cores.

    Returns
    -------
    ReadingsTraining

    Raises
    ------
    InputError
        If no sub-metered appliance ever runs, the readings are too coarse, or `model` holds anything else.
    """
    folder = check_destination(model)
    samples, notes = training_samples(with_one_spelling(homes), intervals, seed)
    [trained] = fit_models(samples, [frozenset()], steps, seed, compute)
    made_from.note(homes.lakes if isinstance(homes, Homes) else (), model)
    with exclusive(folder):
        save_model(trained, model)
    about = trained.description.training
    return ReadingsTraining(
        str(folder), trained.version, about["sites"], trained.appliances, notes + about["notes"]
    )
