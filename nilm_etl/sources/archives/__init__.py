"""Public archives, known by their layouts. Each takes the files that it recognises out of the tree.

LILAC needs no entry here: its files are plain TDMS.
"""

from nilm_etl.sources.archives.blond import blond_recordings
from nilm_etl.sources.archives.cooll import cooll_recordings
from nilm_etl.sources.archives.plaid import plaid_recordings
from nilm_etl.sources.archives.ukdale import ukdale_recordings
from nilm_etl.sources.archives.whited import whited_recordings

ARCHIVES = (plaid_recordings, whited_recordings, cooll_recordings, ukdale_recordings, blond_recordings)
