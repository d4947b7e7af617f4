"""The service's baseline: a BentoML endpoint that parses the same JSON and does nothing with it."""

import bentoml


@bentoml.service(http={"host": "127.0.0.1"}, logging={"access": {"enabled": False}})
class ParseOnly:
    # Asynchronous is BentoML's quicker kind of endpoint: it spares the hand-over to a thread.
    @bentoml.api
    async def identify(self, voltage: list[float], current: list[float], sample_rate: float) -> int:
        return len(voltage)
