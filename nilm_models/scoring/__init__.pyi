from .lakes import score_lake as score_lake
from .output import ScoreSummary as ScoreSummary
from .sources import score as score
