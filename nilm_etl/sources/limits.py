"""Sizes past which input is refused. They lie well above the public archives; docs/sources.md lists them."""

MB = 1 << 20
GB = 1 << 30

FILE_BYTES = 64 * GB
SAMPLES = 1 << 33  # of one channel: six days at 16 kHz
CHANNELS = 128
METADATA_BYTES = 256 * MB  # a manifest, or an archive's labels and calibration
MATLAB_BYTES = 1 * GB  # of a file older than v7.3, which is read whole
CAPTURE_BYTES = 128 * MB  # on average in a capture table's rows, which are read whole

ZIP_DEPTH = 3
ZIP_MEMBERS = 2_000_000
ZIP_EXPANSION = 200  # deflate reaches 1,030 on zeros, and under 20 on measured samples
ZIP_EXPANSION_FREE_BYTES = 64 * MB  # what expands to less is harmless at any ratio
