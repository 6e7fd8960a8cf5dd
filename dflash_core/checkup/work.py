"""A checkup in its worker, which loads no model itself."""

from dflash_core.checkup.request import CheckupRequest
from dflash_core.checkup.steps import Checkup
from dflash_core.jobs.kind import Work

WORK = Work(CheckupRequest, lambda request, reporter: Checkup(request, reporter).run())
