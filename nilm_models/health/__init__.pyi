from .checking import Checked as Checked
from .checking import check as check
