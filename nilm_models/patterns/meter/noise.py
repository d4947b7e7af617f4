"""Statistics of days: how noisy a load is, and whether a difference or a schedule stands out from that."""

import numpy as np

from nilm_etl.core.jit import kernel, scanning_helper

_MOST_MEMORY = 0.9  # of one day's noise in the next; a few weeks cannot tell more from a trend
_TRIMMED = 0.2  # of the days at each end, which takes out holidays and a week away
_LEAST_DAYS = 4  # on each side; fewer show nothing of their noise
_SCHEDULE_F = 8.0  # Fisher's ratio; high, as noise that wanders passes for a schedule more easily
_LEAST_SWING = 0.02  # of the load, as an RMS; a fainter schedule makes no pattern
_HOLIDAY_WEEKS = 5
_HOLIDAY_DISTANCES = 5.0  # times the mean distance, which plain noise hardly ever passes
_MOST_HOLIDAYS = 0.08  # of the days; more are the way of a load that is used now and then
_BLOCK_DAYS, _LEAST_BLOCKS = 28, 3
_MEMORY_SLACK = 0.2  # how far a few weeks' own memory may pass the load's by chance


@kernel
def usual_memory(values: np.ndarray, weekdays: np.ndarray) -> np.ndarray:
    """How much of one day's noise is left in the next, as known by each day. NaN in the first months.

    It is the mean over blocks of four weeks, so that a step or a season adds little to it.
    """
    known, total, blocks = np.full(len(values), np.nan), 0.0, 0
    for stop in range(_BLOCK_DAYS, len(values) + 1, _BLOCK_DAYS):
        start, first = stop - _BLOCK_DAYS, max(stop - 2 * _BLOCK_DAYS, 0)
        usual = mean_week(values[first:stop], weekdays[first:stop])
        noise = departures(values[start:stop], weekdays[start:stop], usual)
        if 2 * len(noise) > _BLOCK_DAYS:
            total, blocks = total + _memory(noise - noise.mean(), 1), blocks + 1
        if blocks >= _LEAST_BLOCKS:
            known[stop - 1 : stop - 1 + _BLOCK_DAYS] = total / blocks
    return known


@scanning_helper
def _memory(noise: np.ndarray, means: int) -> float:
    """The correlation of neighbouring days, with what taking out so many means hides of it."""
    products, squares = 0.0, noise[0] ** 2
    for day in range(1, len(noise)):
        products, squares = products + noise[day] * noise[day - 1], squares + noise[day] ** 2
    memory = products / max(squares, 1e-300)
    return memory + means * (1 + 4 * memory) / len(noise)


@kernel
def days_as_one(memory: float) -> float:
    """How many days tell as much as one would if no spell of weather lasted. 1 if the memory is unknown."""
    memory = min(memory, _MOST_MEMORY) if memory > 0 else 0.0
    return (1 + memory) / (1 - memory)


@kernel
def normal_score(errors: float, freedom: float) -> float:
    """Student's t as a normal score, by Wallace's formula, so that few days need a larger difference."""
    return np.sqrt(freedom * np.log1p(errors**2 / freedom))


@kernel
def mean_week(values: np.ndarray, weekdays: np.ndarray) -> np.ndarray:
    """The mean of each day of the week, and NaN for one that has no value."""
    means, counts = np.zeros(7), np.zeros(7)
    for day in range(len(values)):
        if not np.isnan(values[day]):
            means[weekdays[day]] += values[day]
            counts[weekdays[day]] += 1
    for weekday in range(7):
        means[weekday] = means[weekday] / counts[weekday] if counts[weekday] else np.nan
    return means


@kernel
def median_week(values: np.ndarray, weekdays: np.ndarray) -> np.ndarray:
    """The same with medians."""
    medians, own = np.zeros(7), np.zeros(len(values))
    for weekday in range(7):
        count = 0
        for day in range(len(values)):
            if weekdays[day] == weekday and not np.isnan(values[day]):
                own[count] = values[day]
                count += 1
        _sort(own[:count])
        medians[weekday] = (own[count // 2] + own[(count - 1) // 2]) / 2 if count else np.nan
    return medians


@kernel
def departures(values: np.ndarray, weekdays: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Each day less the usual for its day of the week, where both are known."""
    found, count = np.empty(len(values)), 0
    for day in range(len(values)):
        found[count] = values[day] - usual[weekdays[day]]
        count += not np.isnan(found[count])
    return found[:count]


@kernel
def without_holidays(values: np.ndarray, weekdays: np.ndarray) -> np.ndarray:
    """A day far from the median of its weekday over five weeks gets that median, which keeps any step."""
    usual, window = values.copy(), np.empty(_HOLIDAY_WEEKS)
    for weekday in range(7):
        own = np.flatnonzero(weekdays == weekday)
        for at in range(len(own) if len(own) >= _HOLIDAY_WEEKS else 0):
            first = min(max(at - _HOLIDAY_WEEKS // 2, 0), len(own) - _HOLIDAY_WEEKS)
            for week in range(_HOLIDAY_WEEKS):
                window[week] = values[own[first + week]]
            _sort(window)
            usual[own[at]] = window[_HOLIDAY_WEEKS // 2]
    distances = np.abs(values - usual)
    far = distances > _HOLIDAY_DISTANCES * distances.mean()
    return np.where(far, usual, values) if far.mean() <= _MOST_HOLIDAYS else values


@kernel
def compare(
    before: np.ndarray, after: np.ndarray, fitted: int, memory: float, robust: bool
) -> tuple[float, float, float]:
    """The difference between two runs of departures, its standard error, and its normal score.

    `fitted` usual values were taken from `before`. `memory` is the load's own over its past, if known.
    If `robust`, this is Yuen's test of trimmed means.
    """
    if min(len(before), len(after)) < _LEAST_DAYS:
        return 0.0, 0.0, 0.0
    trimmed = _TRIMMED if robust else 0.0
    (level_before, noise_before), (level_after, noise_after) = _trim(before, trimmed), _trim(after, trimmed)
    variance = (noise_after**2).sum() / (len(after) - 1)
    if len(before) >= 2 * fitted:
        # Weighing the two by their days would let a few large values of a rare load pass for a change.
        variance = (variance + (noise_before**2).sum() / (len(before) - fitted)) / 2
    here = _memory(np.concatenate((noise_before, noise_after)), 2)
    spell = days_as_one(here if np.isnan(memory) else max(memory, here - _MEMORY_SLACK))
    error = np.sqrt(variance * spell * (1 / len(before) + 1 / len(after))) / (1 - 2 * trimmed)
    freedom = max((len(before) - fitted + len(after) - 1) * (1 - 2 * trimmed) / np.sqrt(spell), 1.0)
    difference = level_after - level_before
    return difference, error, normal_score(difference / max(error, 1e-9 * abs(difference), 1e-300), freedom)


@kernel
def _trim(values: np.ndarray, share: float) -> tuple[float, np.ndarray]:
    """The trimmed mean, and the values drawn in to those that it keeps, less their own mean."""
    cut, kept, drawn = int(share * len(values)), values.copy(), values.copy()
    if cut:
        _sort(kept)
        kept = kept[cut:-cut]
        for day in range(len(drawn)):
            drawn[day] = min(max(drawn[day], kept[0]), kept[-1])
    return kept.mean(), drawn - drawn.mean()


@scanning_helper
def _sort(values: np.ndarray) -> None:
    """By insertion, which suits a few dozen values. Numba's own sort takes seconds to compile."""
    for end in range(1, len(values)):
        value, place = values[end], end
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value


@kernel
def keeps_schedule(parts: np.ndarray, weekdays: np.ndarray) -> bool:
    """Whether a load depends on the part of the day or on the day of the week. `parts` is (parts, days)."""
    count, known = parts.shape[0], 0
    by_part, by_weekday, weekday_counts = np.zeros(count), np.zeros(7), np.zeros(7)
    within = between = 0.0
    for day in range(parts.shape[1]):
        mean = parts[:, day].mean()
        if not np.isnan(mean):
            known, between = known + 1, between + mean**2
            by_weekday[weekdays[day]] += mean
            weekday_counts[weekdays[day]] += 1
            for part in range(count):
                by_part[part] += parts[part, day] - mean
                within += (parts[part, day] - mean) ** 2
    if known < 3:
        return False
    level, daily, weekly, kinds = by_weekday.sum() / known, (by_part**2).sum() / known, 0.0, 0
    for weekday in range(7):
        if weekday_counts[weekday]:
            weekly, kinds = weekly + by_weekday[weekday] ** 2 / weekday_counts[weekday], kinds + 1
    least = known * (_LEAST_SWING * level) ** 2
    if daily > count * least and daily * (known - 1) > _SCHEDULE_F * (within - daily):
        return True
    explained = weekly - known * level**2
    return (
        known >= 14
        and explained > least
        and explained * (known - kinds) > _SCHEDULE_F * (kinds - 1) * (between - weekly)
    )
