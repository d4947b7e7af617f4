"""What the seconds between two breaks show of the clamp, as log odds that it is fitted as it should be.

The weights are set by reasoning about how often each sign misleads, and were checked on simulated and real
mains. `DECISIVE` settles a question, so a sign that weighs less cannot do so alone.
"""

import numpy as np

from nilm_models.health.sensor.tracks import Track

DECISIVE = 2.0
MOST = 8.0  # no one kind of evidence counts for more, however often it is repeated

LEAST_SAG_V = 0.1  # the neighbours move the voltage by less within half a second
PLAIN_SAG_V = 0.3  # a step that moves it so far counts in full
OVERSHOOT = 1.5  # only a load that starts draws so much more than it settles at

_VOTE = 3.0  # of one step
ONLY_IMPORTS = 5.5  # a reversed clamp reads so only beside solar, and by day
_ONLY_IMPORTS_BESIDE_SOLAR = 1.5
BOTH_WAYS = 2.0  # there is generation either way, and most clamps are fitted right
_EXPORTS_AT_NIGHT = -6.0  # less than a few steps, since batteries and wind export too
_EXPORTS_AT_NIGHT_IN_UTC = -2.5
_RECTIFIERS = 3.5
_USES_RETURN = 2.0
_DRIFTS_LIKE_SUN = 2.0
_TURNED_BUT_NOT_REVERSED = -5.0
_NEARLY_RESISTIVE = 1.5
_FLOWS_LIKE_FIRST_LEG = 3.0  # solar feeds both legs, so only a large load on one sets them apart

_MOST_SAG_WEIGHT = 1.75  # one step alone, however plain, does not outweigh an import
_MOST_WIRING_OHMS = 1.5  # beyond this, it was the voltage that moved the power
_MOSTLY = 0.9
_MOST_SUNNY_HOURS = 19
_LEAST_STEP_W, _LEAST_LARGE_STEP_VA = 20.0, 300.0  # smaller ones move the voltage too little to measure
_LEAST_THIRD_SHARE, _LEAST_THIRD_A = 0.12, 0.02  # above an inverter's own distortion, and above noise
_SUPPLY_THIRD_SHARE = 0.05  # the most that the voltage may have (EN 50160), and so a heater's current
# The cosines of its phase that count for nothing, and in full. Ballasts and motors lie 90 to 120 degrees off.
_PEAKED = (0.5, 0.75)
_LEAST_DRIFT = 0.01  # a heater's power, for its voltage, is steadier than this
_LEAST_DRIFTING_W = 200.0  # a small motor drifts too, as it warms up
_INVERTER_VAR_SHARE = 0.35  # grid codes ask for a power factor down to 0.95

# Degrees by which a step's current lags. A heater on another phase lies at 60, one way or the other.
_IN_PHASE, _LEADING, _LAGGING = (-25, 25), (-80, -40), (50, 70)
_MOST_DISTORTION, _HEATER_DISTORTION = 0.6, 0.07  # beyond the first, a dimmer may lie at any angle
_LEAST_HEATER_VA = 700.0  # smaller motors often have a power factor of a half, and start gently
_SAME_LOAD_SHARE = 0.2  # a motor draws that much less once it is warm
# Reactive over active power: beyond a home's usual, and nearly that of a heater on another phase.
_TURNED_VAR_SHARE, SKEWED_VAR_SHARE = 0.5, 1.2
_MOST_SKEWED_VAR_SHARE = 2.5  # as far beyond that heater's angle


class ClampEvidence:
    def __init__(self, track: Track, first: int, stop: int, *, blurred_s: int = 0) -> None:
        """The last `blurred_s` seconds are left out, with the step that they hold."""
        self._track, self._span = track, slice(first, stop - blurred_s)
        self._steps = track.steps[slice(*np.searchsorted(track.steps["place"], [first, stop - blurred_s]))]
        self._flow, self._is_night = track.flow[self._span], track.is_night[self._span]
        self.import_s, self.export_s = int((self._flow > 0).sum()), int((self._flow < 0).sum())
        self._only_imports = self.import_s > _MOSTLY * (self.import_s + self.export_s)
        self._only_exports = self.export_s > _MOSTLY * (self.import_s + self.export_s)

    def polarity(self, generates: bool) -> float:
        """`generates` says that the site is known to export at times."""
        if not self.import_s + self.export_s:
            return 0.0
        from_steps = self._sags_and_inrushes()
        if self._track.first_leg_flow is not None:  # either sign is usual
            alike = (self._flow * self._track.first_leg_flow[self._span]).sum() / (
                self.import_s + self.export_s
            )
            weaker = self._rectifiers() + self._uses_return() + _FLOWS_LIKE_FIRST_LEG * float(alike)
            return from_steps + self._night() + weaker
        if self._only_imports:  # the weaker signs alone must not turn an ordinary home into a generator
            weaker = self._rectifiers() + self._uses_return() if from_steps <= -DECISIVE else 0.0
            usual = _ONLY_IMPORTS_BESIDE_SOLAR if generates else ONLY_IMPORTS
            return usual + from_steps + self._night() + weaker
        rectifiers, drift = self._rectifiers(), self._drift()
        if self._share_turned() > 1 / 2 and not (drift or generates):  # as they also look on another phase
            rectifiers = min(rectifiers, 0.0)
        weaker = rectifiers + self._uses_return() + drift
        return BOTH_WAYS * (not self._only_exports) + from_steps + self._night() + weaker

    def phase(self) -> float:
        steps = self._steps[self._steps["partners"] != 1]  # a load between two phases lies 30 degrees off
        size = np.abs(steps["change_va"])
        lag = (np.degrees(np.angle(steps["change_va"])) + 90) % 180 - 90
        is_large = (size >= _LEAST_LARGE_STEP_VA) & (steps["distortion"] < _MOST_DISTORTION)
        in_phase, leading, lagging = (
            is_large & (lag > low) & (lag < high) for low, high in (_IN_PHASE, _LEADING, _LAGGING)
        )
        # No large load leads. A motor may lie anywhere else, on the right phase or not, but has an inrush.
        is_motor = _is_motor(steps, is_large)
        in_phase, lagging = in_phase & ~is_motor, lagging & ~is_motor
        heaters = lagging & (size >= _LEAST_HEATER_VA) & (steps["distortion"] < _HEATER_DISTORTION)
        heaters &= lagging.sum() > 1 or not self._only_imports
        votes = in_phase.astype(int) - leading - heaters
        return tally(votes[votes != 0]) + self._standing_angle()

    def is_daytime_import(self) -> bool:
        """Whether it shows only that, which solar also does on a clamp that is wrongly fitted."""
        return self._only_imports and not self._flow[self._is_night].any()

    def shows_itself_right(self) -> bool:
        """By its loads, whatever the flow."""
        return self._sags_and_inrushes() + self._rectifiers() + self._uses_return() >= DECISIVE

    def may_be_misread_sun(self) -> bool:
        """Whether a daytime import has two marks of an export that is reversed, or is on another phase."""
        power = self._track.power_va[self._span]
        if self.is_skewed():  # so is a small motor, whose whole current glides as it warms up
            least_va = np.where(power.imag > 0, _LEAST_HEATER_VA, _LEAST_LARGE_STEP_VA)
            glide = self._glide_var_share(np.abs(power) > least_va)
            return SKEWED_VAR_SHARE < glide < _MOST_SKEWED_VAR_SHARE and inrush_odds(self._steps) <= 0
        glide = self._glide_var_share(power.real > _LEAST_DRIFTING_W)
        first, third = self._harmonics().T[:2]
        is_flat = (np.abs(third) > _SUPPLY_THIRD_SHARE * np.abs(first)) & (
            third.real < -_PEAKED[1] * abs(third)
        )
        marks = (
            glide < _INVERTER_VAR_SHARE,
            self._sags_and_inrushes() <= -DECISIVE,
            2 * is_flat.sum() > len(third),
        )
        return sum(map(bool, marks)) >= 2

    def heaters(self) -> np.ndarray:
        """The large, clean steps with no inrush, whose current is in phase with its own voltage."""
        steps = self._steps
        is_large = np.abs(steps["change_va"]) >= _LEAST_HEATER_VA
        is_clean = steps["distortion"] < _HEATER_DISTORTION
        return steps[is_large & is_clean & ~_is_motor(steps, is_large)]

    def rectified_a(self) -> np.ndarray:
        """The current at the angle of its power, in each minute whose third harmonic tells its true sign."""
        first, alignment = _third_alignment(*self._harmonics().T[:2])
        # Harmonics are counted from a sine, and a current that lags has a negative phase.
        return (first.conj() * np.sign(alignment))[np.abs(alignment) > _PEAKED[0]]

    def is_skewed(self) -> bool:
        """Whether the current lies so far from the voltage that to invert it may well be no cure."""
        return bool(self._share_turned(SKEWED_VAR_SHARE) > _MOSTLY)

    def _sags_and_inrushes(self) -> float:
        steps = self._steps
        if self._track.borrows_voltage:  # a load on one leg raises the voltage of the others
            steps = steps[steps["partners"] > 0]
        return sag_odds(steps, self._track.v_rms[steps["place"]]) + inrush_odds(self._steps)

    def _night(self) -> float:
        hours = self._track.local_hour[self._span]
        if np.count_nonzero(np.bincount(hours, self._flow) < 0) > _MOST_SUNNY_HOURS:
            return -MOST
        night = self._flow[self._is_night & (self._flow != 0)]
        if not len(night):
            return 0.0
        if not self._track.knows_its_night:
            return _EXPORTS_AT_NIGHT_IN_UTC * self._only_exports
        return MOST * (np.mean(night > 0) > _MOSTLY) + _EXPORTS_AT_NIGHT * (np.mean(night < 0) > _MOSTLY)

    def _rectifiers(self) -> float:
        return rectifier_odds(*self._harmonics().T[:2])

    def _uses_return(self) -> float:
        """A use begins with a step up, and ends where it began."""
        levels = np.cumsum(np.append(0, self._steps["change_w"]))
        reach = levels.max() + levels.min()
        returns = abs(reach) > max(np.ptp(levels) / 2, _LEAST_STEP_W) and abs(levels[-1]) < abs(reach) / 2
        return _USES_RETURN * np.sign(reach) * returns

    def _drift(self) -> float:
        """By day, an export that glides up or down with no step, in its active power alone, is the sun's."""
        is_export = (self._flow < 0) & (self._track.power_va[self._span].real < -_LEAST_DRIFTING_W)
        is_sun = self._glide_var_share(is_export) < _INVERTER_VAR_SHARE and self._rectifiers() >= 0
        return _DRIFTS_LIKE_SUN * is_sun

    def _glide_var_share(self, chosen: np.ndarray) -> float:
        """The reactive over the active part of a glide in these seconds of daylight. NaN if there is none."""
        track, span = self._track, self._span
        is_like = chosen & ~(self._is_night & track.knows_its_night)
        for near in (-1, 0, 1, 2):
            is_like[np.clip(self._steps["place"] - span.start + near, 0, len(is_like) - 1)] = False
        if not len(pairs := np.flatnonzero(is_like[:-1] & is_like[1:] & (np.diff(track.second[span]) == 1))):
            return np.nan
        admittance = track.power_va[span] / np.maximum(track.v_rms[span], 1) ** 2
        glide = np.cumsum(admittance[pairs + 1] - admittance[pairs])
        active, reactive = np.ptp(glide.real), np.ptp(glide.imag)
        return (
            float(reactive / active)
            if active > _LEAST_DRIFT * np.abs(admittance[pairs].real).max()
            else np.nan
        )

    def _standing_angle(self) -> float:
        """A third of a period is a whole one of the third harmonic: it stays, while the fundamental turns."""
        if self._share_turned() < 1 - _MOSTLY:
            return _NEARLY_RESISTIVE * bool(self._flow.any())
        if self._rectifiers() <= DECISIVE:
            return 0.0
        night = self._is_night & (self._flow != 0) & (self._track.knows_its_night or self._only_exports)
        exports_at_night = 2 * np.sum(self._is_turned() & night & (self._flow < 0)) > night.sum()
        # Where a home mostly imports in phase, a few steps that look reversed are the neighbours' doing.
        is_odd = self._share_turned() > 1 / 2 or not self._only_imports
        return _TURNED_BUT_NOT_REVERSED * bool(
            exports_at_night or (is_odd and self._sags_and_inrushes() <= -DECISIVE)
        )

    def _is_turned(self, var_share: float = _TURNED_VAR_SHARE) -> np.ndarray:
        power = self._track.power_va[self._span]
        return (self._flow != 0) & (np.abs(power.imag) > var_share * np.abs(power.real))

    def _share_turned(self, var_share: float = _TURNED_VAR_SHARE) -> float:
        return self._is_turned(var_share).sum() / max(self.import_s + self.export_s, 1)

    def _harmonics(self) -> np.ndarray:
        firsts, stops, harmonics = self._track.minutes
        return harmonics[(firsts >= self._span.start) & (stops <= self._span.stop)]


def sag_odds(steps: np.ndarray, v_rms: np.ndarray) -> float:
    """The wiring's resistance lowers the voltage when more is drawn, whatever the load or the sun."""
    is_large = np.abs(steps["change_w"]) >= _LEAST_LARGE_STEP_VA
    large = steps[is_large]
    sag_v, amps = np.abs(large["change_v"]), np.abs(large["change_w"]) / v_rms[is_large]
    weights = np.minimum(sag_v / PLAIN_SAG_V, _MOST_SAG_WEIGHT)
    votes = -np.sign(large["change_w"] * large["change_v"]) * weights
    return tally(votes[(sag_v >= LEAST_SAG_V) & (sag_v < _MOST_WIRING_OHMS * amps)])


def inrush_odds(steps: np.ndarray) -> float:
    steps = steps[np.abs(steps["change_w"]) >= _LEAST_STEP_W]
    return tally(np.sign(steps["change_w"][steps["overshoot"] > OVERSHOOT]))


def rectifier_odds(first: np.ndarray, third: np.ndarray) -> float:
    """Power supplies draw at the voltage's peaks, which gives the third harmonic a known phase."""
    _, alignment = _third_alignment(first, third)
    if not len(alignment):
        return 0.0
    return _RECTIFIERS * float(np.mean(np.sign(alignment) * np.interp(np.abs(alignment), _PEAKED, (0, 1))))


def _third_alignment(first: np.ndarray, third: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each current with a clear third harmonic, the fundamental, and the third's cosine."""
    is_clear = np.abs(third) > np.maximum(_LEAST_THIRD_SHARE * np.abs(first), _LEAST_THIRD_A)
    return first[is_clear], np.cos(np.angle(third[is_clear]))


def _is_motor(steps: np.ndarray, is_large: np.ndarray) -> np.ndarray:
    """Whether each step is like a large one that had an inrush."""
    starts = np.unique(steps["change_va"][is_large & (steps["overshoot"] > OVERSHOOT)].round(-1))
    apart = np.abs(steps["change_va"][:, None] ** 2 / starts**2 - 1)  # squared, so that off is like on
    return np.any(apart < 2 * _SAME_LOAD_SHARE, axis=1)


def tally(votes: np.ndarray) -> float:
    """Votes that agree count for more the more there are. Many that disagree count for nothing."""
    if not len(votes):
        return 0.0
    agreement = abs(votes.sum()) / np.abs(votes).sum()
    return float(np.clip(_VOTE * agreement * votes.sum() / np.sqrt(len(votes)), -MOST, MOST))
