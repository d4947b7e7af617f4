from .report import ReportSummary as ReportSummary
from .report import report_fleet as report_fleet
from .status import FleetStatus as FleetStatus
from .status import SiteStatus as SiteStatus
from .status import fleet_status as fleet_status
