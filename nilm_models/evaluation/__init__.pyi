from .assessment import Assessment as Assessment
from .assessment import assess as assess
from .cross_validation import EvaluationSummary as EvaluationSummary
from .cross_validation import evaluate as evaluate
