from .augmentation import Augmentation as Augmentation
from .examples import Examples as Examples
from .recipes import RECIPES as RECIPES
from .recipes import Recipe as Recipe
from .sampling import read_examples as read_examples
from .trainer import TrainingSummary as TrainingSummary
from .trainer import train as train
from .trainer import train_waves as train_waves
