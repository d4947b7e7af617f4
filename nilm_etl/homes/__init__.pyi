from .home import Home as Home
from .reading import Homes as Homes
from .reading import read_homes as read_homes
