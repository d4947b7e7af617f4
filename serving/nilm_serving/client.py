"""A client for live feeds. It needs only NumPy and HTTPX."""

import random
import time
from datetime import datetime
from typing import Any, Self

import httpx
import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError

_WORTH_RETRYING = (408, 429, 502, 503, 504)  # the last three are also what a proxy says during a restart
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.1, 5.0
_TIMEOUT_S = 60.0


class LiveFeed:
    """Sends one site's mains to `/disaggregate` a chunk at a time, and carries the state between them.

    A chunk that meets a busy service or a lost connection is sent again, which does no harm.

    Parameters
    ----------
    url : str
        Of the service, such as "http://localhost:3000".
    sample_rate : float
        In hertz.
    start_time : datetime, optional
        Of the first sample, with a time zone. Without it, events have only their `offset_s`.
    site : str, optional
        Use this site's answers. It needs a key.
    key : str, optional
        The service's API key.
    channels : sequence of str, optional
        Names of the phases or legs, without commas. Default: "1", "2" and "3".
    supply : {"single", "split", "two", "three"}, optional
        How the channels are wired. By default their voltages tell.
    state : str, optional
        The attribute `state` of an earlier feed, to go on from there.
    patience_s : float
        How long to keep trying one chunk, in seconds.
    http : httpx.Client, optional
        For your own certificates or proxies. It is left open.
    """

    def __init__(
        self,
        url: str,
        sample_rate: float,
        *,
        start_time: datetime | None = None,
        site: str | None = None,
        key: str | None = None,
        channels: list[str] | tuple[str, ...] | None = None,
        supply: str | None = None,
        state: str | None = None,
        patience_s: float = 300.0,
        http: httpx.Client | None = None,
    ) -> None:
        if any("," in name for name in channels or ()):
            raise InputError("A channel's name cannot hold a comma.")
        self.state = state
        self._url, self._start_time, self._patience_s = (
            f"{url.rstrip('/')}/disaggregate",
            start_time,
            patience_s,
        )
        self._options = {"sample_rate": sample_rate, "site": site, "supply": supply}
        self._channels, self._counts = channels, (1, len(channels or "1"))
        self._headers = {"Content-Type": "application/octet-stream", **({"X-API-Key": key} if key else {})}
        self._http, self._owns_http = http or httpx.Client(timeout=_TIMEOUT_S), http is None

    def send(
        self, voltage: ArrayLike, current: ArrayLike, *, start_time: datetime | None = None, more: bool = True
    ) -> dict[str, Any]:
        """Send the next chunk. After an error the state is as it was, so the chunk can be sent again.

        Parameters
        ----------
        voltage, current : array_like
            Volts and amps, each flat or of shape (channels, samples). One voltage may serve all channels.
        start_time : datetime, optional
            Of this chunk's first sample. Give it after a gap; otherwise the chunk follows straight on.
        more : bool
            False for the last chunk.

        Returns
        -------
        dict
            The service's answer, with `events`, `energy` and `running`.

        Raises
        ------
        InputError
            If the arrays do not fit each other, or the service refuses the chunk or the key.
        ConnectionError
            If the service failed, or gave no answer within `patience_s`.
        """
        volts, amps = (np.atleast_2d(np.asarray(signal, "<f4")) for signal in (voltage, current))
        if volts.ndim != 2 or volts.shape[1:] != amps.shape[1:] or len(self._channels or amps) != len(amps):
            raise InputError(
                f"The shapes {volts.shape} and {amps.shape} are not (channels, samples) of this feed."
            )
        state, start_time = (self.state or "").encode(), start_time or self._start_time
        query = self._options | {
            "channels": ",".join(self._channels or map(str, range(1, len(amps) + 1))),
            "voltages": len(volts),
            "start_time": start_time and start_time.isoformat(),
            "more": more,
            "state_bytes": len(state),
        }
        answer = self._post(query, state + np.vstack([volts, amps]).T.tobytes())
        self.state, self._start_time, self._counts = answer["state"], None, (len(volts), len(amps))
        return answer

    def finish(self) -> dict[str, Any]:
        """End the feed, and return the answer with its last events. It raises what `send` does."""
        return self.send(*(np.zeros((count, 0)) for count in self._counts), more=False)

    def close(self) -> None:
        """Close the connection. The feed can be taken up again from `state`."""
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, query: dict[str, Any], body: bytes) -> dict[str, Any]:
        query = {name: value for name, value in query.items() if value is not None}
        deadline, backoff_s = time.monotonic() + self._patience_s, _FIRST_WAIT_S
        while True:
            asked_s = 0.0
            try:
                response = self._http.post(self._url, params=query, content=body, headers=self._headers)
            except httpx.UnsupportedProtocol:
                raise InputError(
                    f"The URL must begin with http:// or https://, but is {self._url}."
                ) from None
            except httpx.TransportError as error:
                cause = str(error) or type(error).__name__
            else:
                if response.is_success:
                    return response.json()
                cause, retry_after = _cause_of(response), response.headers.get("Retry-After", "")
                if response.status_code not in _WORTH_RETRYING:
                    raise (ConnectionError if response.is_server_error else InputError)(cause)
                asked_s = float(retry_after) if retry_after.isdecimal() else 0.0
            wait_s = asked_s + backoff_s * random.uniform(0.5, 1)  # so that homes do not all return at once
            if time.monotonic() + wait_s > deadline:
                raise ConnectionError(
                    f"{self._url} did not take the chunk within {self._patience_s:g} s: {cause}"
                )
            time.sleep(wait_s)
            backoff_s = min(2 * backoff_s, _LONGEST_WAIT_S)


def _cause_of(response: httpx.Response) -> str:
    try:
        return f"{response.json()['error']} (status {response.status_code})"
    except (ValueError, KeyError, TypeError):  # a proxy's own page
        return f"{response.reason_phrase} (status {response.status_code})"
