"""One polarity for each channel of an appliance's recording, from all its energy."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Polarity:
    """Each block follows the energy so far. Where the whole says otherwise, the recording is read again.

    `known` is the reversed channels, from such an earlier reading.
    """

    known: frozenset[str] | None = None
    _energy: Counter[str] = field(default_factory=Counter)
    _assumed: set[tuple[str, bool]] = field(default_factory=set)

    def is_reversed(self, channel: str, block_energy: int) -> bool:
        self._energy[channel] += block_energy
        answer = self._energy[channel] < 0 if self.known is None else channel in self.known
        self._assumed.add((channel, answer))
        return answer

    def include(self, other: "Polarity") -> None:
        """Add another share of the same recording."""
        self._energy.update(other._energy)
        self._assumed |= other._assumed

    @property
    def reversed_channels(self) -> frozenset[str]:
        return frozenset(channel for channel, energy in self._energy.items() if energy < 0)

    @property
    def was_right(self) -> bool:
        return all((self._energy[channel] < 0) == answer for channel, answer in self._assumed)
