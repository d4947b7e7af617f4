from .demonstration import demo as demo
from .deployment import deploy as deploy
from .pipeline import run as run
