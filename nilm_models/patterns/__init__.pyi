from .online.estimators import Lamda as Lamda
from .online.estimators import PublishedLamda as PublishedLamda
from .online.estimators import XMeans as XMeans
from .report.summary import PatternsSummary as PatternsSummary
from .tracking import track_patterns as track_patterns
