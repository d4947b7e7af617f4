"""An open recording: volts and amps, a stretch at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime

import numpy as np

from nilm_etl.core.errors import InputError, ReaderError
from nilm_etl.parsing.dates import to_utc
from nilm_etl.sources import limits, low_rate, skew
from nilm_etl.sources.caching import per_thread_cache
from nilm_etl.sources.clock_change import WallClock, local_moment
from nilm_etl.sources.columns import Column
from nilm_etl.sources.files import is_failure_of_machine, raised_by_decoder
from nilm_etl.sources.formats import open_table
from nilm_etl.sources.formats.settings import LOWEST_RATE_HZ
from nilm_etl.sources.formats.table import ROUNDED_RATE_TOLERANCE, Table
from nilm_etl.sources.options import ask_for
from nilm_etl.sources.recording import Recording
from nilm_etl.sources.selection import Selection, select
from nilm_etl.sources.timeline import RATE_TOLERANCE, Timeline, read_timeline


class Waveforms:
    """An open recording. `read` gives its volts and amps.

    Parameters
    ----------
    recording : Recording
        From `list_recordings`.
    table : Table
        Its open file, as `open_recording` supplies it.

    Attributes
    ----------
    channels : tuple of str
        Their names.
    shares_voltage : bool
        Whether one voltage serves several channels, or may: a lone channel with a name has others beside it.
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
        with low_rate.pointed_out(table):
            self._selection = select(table.columns, table.choices(options), table.voltage_leads)
            table.select(self._selection)
            self._timeline = _timeline(recording, table, self._selection)
            self.sample_count: int = (
                int(self._timeline.run_samples[-1]) if self._timeline else table.row_count
            )
            _check_count(self.sample_count)
            self.sample_rate: float = _sample_rate(recording, table, self._timeline)
        self.channels: tuple[str, ...] = options.name_channels(self._selection.channels)
        self.shares_voltage: bool = len(set(self._selection.voltages)) == 1 and self.channels != ("1",)
        pairs = zip(self._selection.voltages, self._selection.currents, strict=True)
        self._skews_s = [table.skew_s(*pair) + recording.current_lead_s for pair in pairs]
        self._margin = (
            max(skew.reach(it, self.sample_rate) for it in self._skews_s) if any(self._skews_s) else 0
        )
        self._recent: tuple[int, np.ndarray] = (0, np.empty((2, len(self.channels), 0), np.float32))
        self.mains_frequency: float | None = options.mains_frequency or table.mains_frequency
        start = options.start_time or table.start_time or (self._timeline and self._timeline.start_time)
        fold = self._timeline.start_fold if self._timeline else None
        self.start_time: datetime | None = to_utc(start, options.timezone, fold=fold) if start else None
        self.timezone: str | None = options.timezone or _own_offset(start)

    def read(self, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Volts and amps, each float32 (channels, samples). The range is cut to the recording."""
        stop = self.sample_count if stop is None else max(min(stop, self.sample_count), 0)
        start = min(max(start, 0), stop)
        signals = np.empty((2, len(self.channels), stop - start), np.float32)
        self.read_into(signals, start)
        return signals[0], signals[1]

    def read_into(self, signals: np.ndarray, start: int) -> None:
        """Fill float32 volts and amps of shape (2, channels, samples), which the recording must cover."""
        with _naming(self._recording):
            if self._margin and signals.size:
                signals[0], signals[1] = self._read_aligned(start, start + signals.shape[2])
            else:
                self._fill(signals, start)

    def _read_aligned(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        first, last = max(start - self._margin, 0), min(stop + self._margin, self.sample_count)
        # The last read's margin is kept, since a step back makes FLAC and Parquet decode again.
        kept_from, kept = self._recent
        kept = kept[:, :, first - kept_from : last - kept_from] if kept_from <= first else kept[:, :, :0]
        volts, amps = signals = np.empty((2, len(self.channels), last - first), np.float32)
        signals[:, :, : kept.shape[2]] = kept
        self._fill(signals[:, :, kept.shape[2] :], first + kept.shape[2])
        tail = max(last - first - 2 * self._margin, 0)
        self._recent = (first + tail, signals[:, :, tail:].copy())
        span = (start - first, stop - first)
        moved = [
            skew.moved(row, *span, it, self.sample_rate) for row, it in zip(volts, self._skews_s, strict=True)
        ]
        return np.stack(moved), amps[:, slice(*span)]

    def _fill(self, signals: np.ndarray, start: int) -> None:
        if self._timeline is None or not self._timeline.has_gaps:
            self._fill_with_rows(signals, start)
            return
        first, last, places = self._timeline.rows_within(start, start + signals.shape[2])
        rows = np.empty((2, len(self.channels), last - first), np.float32)
        self._fill_with_rows(rows, first)
        signals[:] = np.nan
        signals[:, :, places] = rows

    def _fill_with_rows(self, signals: np.ndarray, start: int) -> None:
        chosen, count, filled = self._selection, signals.shape[2], 0
        columns, scales = chosen.voltages + chosen.currents, chosen.voltage_scales + chosen.current_scales
        wanted, rows = chosen.signals, [*signals[0], *signals[1]]
        for piece in self._table.read_pieces(wanted, start, start + count) if count else ():
            length = min(map(len, piece))
            with np.errstate(over="ignore", invalid="ignore"):
                for row, column, scale in zip(rows, columns, scales, strict=True):
                    samples, out = piece[wanted.index(column)][:length], row[filled : filled + length]
                    np.multiply(samples, np.float32(scale), out=out, dtype=np.float32, casting="same_kind")
            filled += length
        if filled != count:
            raise InputError(
                f"the file is cut short: it ends before its {self.sample_count:,} samples; "
                "copy or export it again"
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


def read_columns(recording: Recording) -> tuple[Column, ...]:
    """From the file's header alone, so also where `open_recording` cannot tell which to read."""
    with ExitStack() as resources, _naming(recording):
        return open_table(recording, resources).columns


@contextmanager
def _naming(recording: Recording) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (f"{recording.id}: {error}",)
        raise error from None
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


def _check_count(count: int) -> None:
    if count == 0:
        raise InputError("the file holds no samples")
    if count > limits.SAMPLES:
        raise InputError(f"the file declares {count:,} samples; the limit is {limits.SAMPLES:,}, so split it")


def _timeline(recording: Recording, table: Table, selection: Selection) -> Timeline | None:
    if selection.time is None:
        return None
    known = _known_timeline(recording) if recording.is_long else []
    if not known:
        zone = recording.options.timezone
        start = (
            zone and table.has_wall_clock and local_moment(table.start_time or recording.options.start_time)
        )
        known.append(read_timeline(table, selection, WallClock(start, zone) if zone and start else None))
    return known[0]


@per_thread_cache(16)
def _known_timeline(recording: Recording) -> list[Timeline | None]:
    """A place to keep it, since a long recording is opened again for each of its parts."""
    return []


def _sample_rate(recording: Recording, table: Table, timeline: Timeline | None) -> float:
    stated, rounded = recording.options.sample_rate, table.rounded_sample_rate
    if stated and table.sample_rate and abs(table.sample_rate / stated - 1) > RATE_TOLERANCE:
        raise _contradiction(stated, table.sample_rate, "the file's header")
    if rounded and not (timeline and timeline.tells_rate):
        if stated and abs(rounded / stated - 1) > ROUNDED_RATE_TOLERANCE:
            raise _contradiction(stated, rounded, "the file's header")
        return stated or rounded
    rate = stated or table.sample_rate
    if timeline and rate and not timeline.agrees_with(rate):
        raise _contradiction(rate, timeline.sample_rate, "the time column")
    if timeline and not rate:
        return _rate_from_times(timeline)
    if rate := rate or recording.usual_sample_rate or table.usual_sample_rate:
        return float(rate)
    raise ask_for("sample_rate", cause="the sample rate is unknown")


def _rate_from_times(timeline: Timeline) -> float:
    if timeline.uncertainty > RATE_TOLERANCE:
        raise ask_for("sample_rate", cause="the time column is too coarse to tell the rate")
    if not timeline.has_unit and timeline.sample_rate < LOWEST_RATE_HZ:
        cause = f"the time column advances by {1 / timeline.sample_rate:g} a sample, too much for seconds"
        raise ask_for("sample_rate", cause=cause, then="; name its unit, as in time_ms, or ")
    if timeline.sample_rate < LOWEST_RATE_HZ:
        raise low_rate.refusal()
    return timeline.sample_rate


def _contradiction(stated: float, found: float, where: str) -> InputError:
    return InputError(
        f"the sample rate is given as {stated:g} Hz, but {where} says {found:g} Hz; "
        "correct sample_rate, or leave it out"
    )
