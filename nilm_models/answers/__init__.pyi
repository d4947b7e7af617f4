from .editing import list_answers as list_answers
from .editing import withdraw_answers as withdraw_answers
from .site import SiteAnswers as SiteAnswers
from .site import apply_by_row as apply_by_row
from .site import read_answers as read_answers
from .store import Answer as Answer
