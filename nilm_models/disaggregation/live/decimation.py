"""Fast samples at a fraction of their rate, since a state cannot hold even one cycle of them."""

import math

import numpy as np

from nilm_etl.signal.sinc import interpolation_table

MOST_SAMPLES_A_SECOND = 50_000  # of all channels together


class Decimator:
    """It keeps the sums so far of the samples to come, and so no more at one rate than at another."""

    def __init__(self, sample_rate: float, channel_count: int) -> None:
        self.factor = math.ceil(sample_rate * channel_count / MOST_SAMPLES_A_SECOND)
        taps = interpolation_table(float(self.factor))[0] if self.factor > 1 else np.zeros(0)
        self._taps = taps.reshape(-1, self.factor).astype(float)
        self.sums = np.zeros((2 * channel_count, len(self._taps)))
        self.count = 0  # of the samples taken

    @property
    def given(self) -> int:
        """The count of samples so far. The first few are left out, as they would need earlier ones."""
        return self.count if self.factor == 1 else max(self.count // self.factor - len(self._taps) + 1, 0)

    def feed(self, volts: np.ndarray, amps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each of shape (channels, samples)."""
        (done, begun), given = divmod(self.count, self.factor), self.given
        self.count += volts.shape[1]
        if self.factor == 1:
            return volts, amps
        samples, reach = [*np.broadcast_to(volts, amps.shape), *amps], len(self._taps)
        whole = self.count // self.factor - done
        sums, padded = np.zeros((len(samples), whole + reach)), np.zeros((whole + 1) * self.factor)
        sums[:, :reach] = self.sums
        with np.errstate(all="ignore"):
            for own, signal in zip(sums, samples, strict=True):
                padded[begun : begun + len(signal)] = signal
                for delay, taps in enumerate(self._taps[::-1]):
                    own[delay : delay + whole + 1] += padded.reshape(-1, self.factor) @ taps
            self.sums, slow = (
                sums[:, whole:].copy(),
                sums[:, whole - self.given + given : whole].astype(np.float32),
            )
        return slow[: len(volts)], slow[len(amps) :]
