from .diversity import measure_diversity as measure_diversity
from .estimator import EntropyEnsembleClassifier as EntropyEnsembleClassifier
from .fusion import WEIGHTINGS as WEIGHTINGS
from .fusion import Vote as Vote
