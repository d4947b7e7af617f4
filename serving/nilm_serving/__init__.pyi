from .client import LiveFeed as LiveFeed
from .keys import SiteKey as SiteKey
from .keys import add_keys as add_keys
from .keys import list_keys as list_keys
from .keys import revoke_keys as revoke_keys
from .packaging import Bento as Bento
from .packaging import package as package
from .server import serve as serve
