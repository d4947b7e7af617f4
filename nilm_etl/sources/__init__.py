"""Recordings as teams keep them: listed without decoding, then read as volts and amps."""

from typing import TYPE_CHECKING

from nilm_etl.lazy import lazy_exports

if TYPE_CHECKING:
    from nilm_etl.sources.download import fetch as fetch
    from nilm_etl.sources.files import without_credentials as without_credentials
    from nilm_etl.sources.listing import list_recordings as list_recordings
    from nilm_etl.sources.options import SourceOptions as SourceOptions
    from nilm_etl.sources.recording import LabelledEvent as LabelledEvent
    from nilm_etl.sources.recording import Recording as Recording
    from nilm_etl.sources.tree import source_location as source_location
    from nilm_etl.sources.upload import Upload as Upload
    from nilm_etl.sources.upload import read_upload as read_upload
    from nilm_etl.sources.waveforms import Waveforms as Waveforms
    from nilm_etl.sources.waveforms import open_recording as open_recording

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "LabelledEvent": "recording",
        "Recording": "recording",
        "SourceOptions": "options",
        "Upload": "upload",
        "Waveforms": "waveforms",
        "fetch": "download",
        "list_recordings": "listing",
        "open_recording": "waveforms",
        "read_upload": "upload",
        "source_location": "tree",
        "without_credentials": "files",
    },
)
