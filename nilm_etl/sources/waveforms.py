"""An open recording: volts and amps, a stretch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime

import numpy as np

from nilm_etl.core.errors import InputError, ReaderError
from nilm_etl.parsing.dates import to_utc
from nilm_etl.sources import limits
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.columns import Selection, select
from nilm_etl.sources.files import is_failure_of_machine, raised_by_decoder
from nilm_etl.sources.formats import open_table
from nilm_etl.sources.formats.table import LOWEST_RATE_HZ, Table
from nilm_etl.sources.options import how_to_give
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.timeline import RATE_TOLERANCE, Timeline, read_timeline


class Waveforms:
    """An open recording. `read` gives its volts and amps.

    Attributes
    ----------
    channels : tuple of str
        Their names.
    sample_count : int
        Of one channel. It includes samples that a time column shows to be missing, which read as NaN.
    sample_rate : float
        Samples a second.
    mains_frequency : float or None
        In Hz, if the file or the options give it.
    start_time : datetime or None
        In UTC.
    timezone : str or None
        The site's zone, else the start's own offset, such as "+10:00", unless that is zero.
    """

    def __init__(self, recording: Recording, table: Table) -> None:
        options = recording.options
        self._recording = recording
        self._table = table
        self._selection = select(table.columns, table.choices(options), table.voltage_leads)
        table.select(self._selection)
        self._timeline = _timeline(recording, table, self._selection)
        self.channels: tuple[str, ...] = options.name_channels(self._selection.channels)
        self.sample_count: int = int(self._timeline.run_samples[-1]) if self._timeline else table.row_count
        _check_count(self.sample_count)
        self.sample_rate: float = _sample_rate(recording, table, self._timeline)
        self.mains_frequency: float | None = options.mains_frequency or table.mains_frequency
        start = options.start_time or table.start_time or (self._timeline and self._timeline.start_time)
        self.start_time: datetime | None = to_utc(start, options.timezone) if start else None
        self.timezone: str | None = options.timezone or _own_offset(start)

    def read(self, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Volts and amps, each float32 (channels, samples). The range is cut to the recording."""
        stop = self.sample_count if stop is None else max(min(stop, self.sample_count), 0)
        start = min(max(start, 0), stop)
        with _naming(self._recording):
            if self._timeline is None or not self._timeline.has_gaps:
                return self._read_rows(start, stop)
            first, last, places = self._timeline.rows_within(start, stop)
            spread = np.full((2, len(self.channels), stop - start), np.nan, np.float32)
            spread[:, :, places] = self._read_rows(first, last)
            return spread[0], spread[1]

    def _read_rows(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = self._selection
        signals = chosen.signals
        found = self._table.read(signals, start, stop) if stop > start else np.empty((len(signals), 0))
        if any(len(samples) != stop - start for samples in found):
            raise InputError(f"the file is cut short: it ends before its {self.sample_count:,} samples")
        by_column = dict(zip(signals, found, strict=True))
        return (
            _scaled([by_column[column] for column in chosen.voltages], chosen.voltage_scales),
            _scaled([by_column[column] for column in chosen.currents], chosen.current_scales),
        )


@contextmanager
def open_recording(recording: Recording) -> Iterator[Waveforms]:
    """Open a recording, as a context manager.

    Parameters
    ----------
    recording : Recording
        From `list_recordings`.

    Yields
    ------
    Waveforms

    Raises
    ------
    InputError
        As "id: cause", on opening or reading a recording that cannot be used.
    OSError
        If the storage fails, which a later run may not meet.
    """
    with ExitStack() as resources:
        with _naming(recording):
            if recording.problem:
                raise InputError(recording.problem)
            waveforms = Waveforms(recording, open_table(recording, resources))
        yield waveforms


@contextmanager
def _naming(recording: Recording) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{recording.id}: {error}") from None
    except Exception as error:  # each decoder has its own errors for a damaged file
        if is_failure_of_machine(error):
            raise
        if not raised_by_decoder(error):
            raise ReaderError.of(error) from error
        cause = getattr(error, "error_string", None) or str(error) or type(error).__name__
        kind = recording.file.suffix[1:].upper()
        raise InputError(f"{recording.id}: the file is damaged or is not {kind}: {cause}") from error


def _own_offset(start: object) -> str | None:
    with suppress(ValueError):
        stated = datetime.fromisoformat(str(start)).replace(microsecond=0)
        return stated.isoformat()[-len("+00:00") :] if stated.utcoffset() else None
    return None


def _scaled(columns: Sequence[np.ndarray], scales: Sequence[float]) -> np.ndarray:
    result = np.empty((len(columns), len(columns[0])), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        for row, samples, scale in zip(result, columns, scales, strict=True):
            np.multiply(samples, np.float32(scale), out=row, dtype=np.float32, casting="same_kind")
    return result


def _check_count(count: int) -> None:
    if count == 0:
        raise InputError("the file holds no samples")
    if count > limits.SAMPLES:
        raise InputError(f"the file declares {count:,} samples; the limit is {limits.SAMPLES:,}")


def _timeline(recording: Recording, table: Table, selection: Selection) -> Timeline | None:
    if selection.time is None:
        return None
    known = _known_timeline(recording) if recording.is_long else []
    if not known:
        known.append(read_timeline(table, selection))
    return known[0]


@per_thread_cache(16)
def _known_timeline(recording: Recording) -> list[Timeline | None]:
    """A place to keep it, since a long recording is opened again for each of its parts."""
    return []


def _sample_rate(recording: Recording, table: Table, timeline: Timeline | None) -> float:
    stated = recording.options.sample_rate
    if stated and table.sample_rate and abs(table.sample_rate / stated - 1) > RATE_TOLERANCE:
        raise _contradiction(stated, table.sample_rate, "the file's header")
    rate = stated or table.sample_rate
    if timeline and rate and not timeline.agrees_with(rate):
        raise _contradiction(rate, timeline.sample_rate, "the time column")
    if timeline and not rate:
        return _rate_from_times(timeline)
    if rate := rate or recording.usual_sample_rate or table.usual_sample_rate:
        return float(rate)
    raise InputError(f"the sample rate is unknown; {how_to_give('sample_rate')}")


def _rate_from_times(timeline: Timeline) -> float:
    if timeline.uncertainty > RATE_TOLERANCE:
        raise InputError(f"the time column is too coarse to tell the rate; {how_to_give('sample_rate')}")
    if not timeline.has_unit and timeline.sample_rate < LOWEST_RATE_HZ:
        raise InputError(
            f"the time column advances by {1 / timeline.sample_rate:g} a sample, too much for seconds; "
            f"name its unit, as in time_ms, or {how_to_give('sample_rate')}"
        )
    return timeline.sample_rate


def _contradiction(stated: float, found: float, where: str) -> InputError:
    return InputError(f"the sample rate is given as {stated:g} Hz, but {where} says {found:g} Hz")
