from .evaluation import ReadingsEvaluation as ReadingsEvaluation
from .evaluation import evaluate_readings as evaluate_readings
from .files import ReadingsSummary as ReadingsSummary
from .files import disaggregate_readings as disaggregate_readings
from .splitting import energy_table as energy_table
from .splitting import split_power as split_power
from .training import ReadingsTraining as ReadingsTraining
from .training import train_readings as train_readings
