"""What one request, and one worker process, may hold. Each limit is checked before the work it bounds."""

from nilm_etl.core.errors import InputError

MIB = 2**20

MAX_BODY_BYTES = 64 * MIB
MAX_DECOMPRESSED_BYTES = 256 * MIB
MAX_SAMPLES = 8_000_000
MAX_JSON_SAMPLES = 1_000_000  # a parsed JSON number takes ten times the memory of a binary one
MAX_CHANNELS = 3  # the state of a live feed has room for no more
MAX_CAPTURES = 10_000
MAX_CYCLES = 50_000
MAX_READINGS, MAX_HOMES = 1_100_000, 1000  # two years of minutes
MAX_JSON_ROWS, MAX_TABLE_ROWS = 200_000, 5_000_000  # of energy from readings
MAX_NAME_LENGTH = 1024
PAGE_ROWS, MAX_PAGE_ROWS = 10_000, 50_000

MAX_REQUESTS_IN_FLIGHT = 256
MAX_BYTES_IN_FLIGHT = 256 * MIB
MAX_LONG_JOBS = 32
MAX_CHUNK_BYTES = 4 * MIB  # a larger body of mains is a long job, and does not hold up the live feeds
READING_THREADS, MAX_READS = 2, 128  # two, so that a year's read does not hold up a day's
SECONDS_TO_SEND_HEADER = 10.0
SECONDS_TO_SEND_BODY = 60.0
SECONDS_TO_KEEP_ALIVE = 12  # at Uvicorn's 5, a live feed's next chunk would meet the closing

# For a file whose headers understate its size.
MAX_DECODING_BYTES = 1024 * MIB
SECONDS_TO_DECODE = 30.0


class Refusal(InputError):
    """Input that is refused with a status other than 400, or with `details` beside the message."""

    def __init__(self, status: int, message: str, **details: object) -> None:
        super().__init__(message)
        self.status, self.details = status, details


def status_of(error: Exception) -> int:
    return error.status if isinstance(error, Refusal) else 400


def check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refusal(413, f"Too many {what}: the limit is {limit:,}. Send less in each request.")


def busy() -> Refusal:
    return Refusal(503, "The service is busy. Try again in a second.")
