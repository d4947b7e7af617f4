from .estimators import Lamda as Lamda
from .estimators import PublishedLamda as PublishedLamda
from .estimators import XMeans as XMeans
from .tracking import PatternsSummary as PatternsSummary
from .tracking import track_patterns as track_patterns
