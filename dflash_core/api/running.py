"""Running a job to its end, as each of the API's calls does."""

from dflash_core.checkpoint.files import Progress
from dflash_core.jobs.job import Job, require_finished
from dflash_core.jobs.kind import JobKind, Request, Result
from dflash_core.jobs.launch import start_job
from dflash_core.settings import current_settings


def _configured_api_key() -> str:
    return current_settings().api_key.get_secret_value()


def finished_job(
    kind: JobKind[Request, Result], request: Request, progress: Progress, name: str = "", api_key: str | None = None
) -> Job[Result]:
    """Raises the job's error if it fails or is stopped."""
    job = start_job(kind, request, api_key or _configured_api_key(), name)
    require_finished(job.wait(progress))
    return job
