"""What the user's corrections say of each second of a track."""

from collections.abc import Sequence

import numpy as np

from nilm_models.health.corrections import Correction
from nilm_models.health.sensor.tracks import UNDATED, Track


class Stated:
    """`sign` is 0 where no polarity was stated."""

    def __init__(self, track: Track, corrections: Sequence[Correction]) -> None:
        self.scale, self.sign = np.ones(len(track)), np.zeros(len(track))
        self.is_withdrawn, self.is_trusted = np.zeros((2, len(track)), bool)
        lengths = np.diff(track.bounds)
        for number, correction in enumerate(corrections):
            is_dated = correction.start or correction.end
            if not correction.is_for(track.channel) or (track.day == UNDATED and is_dated):
                continue
            # Its span is on the clock as it was before the later corrections.
            later_s = [hour.shifts_s[number + 1 :].sum() for hour, _ in track.parts]
            middle_s = track.second + 0.5 - np.repeat(later_s, lengths)
            inside = (middle_s >= correction.span_s[0]) & (middle_s < correction.span_s[1])
            as_read = [hour.measured.current_scale in correction.current_scales for hour, _ in track.parts]
            if correction.action == "scale":
                self.scale[inside & np.repeat(as_read, lengths)] *= correction.value or 1
            elif correction.action == "polarity":
                self.sign[inside & np.repeat(as_read, lengths)] = correction.value
            self.is_withdrawn |= inside & (correction.action == "withdraw")
            self.is_trusted |= inside & (correction.action == "trust")
