from .packaging import Bento as Bento
from .packaging import package as package
from .server import serve as serve
