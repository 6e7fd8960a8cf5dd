"""What a job is given and what it reports: prompts, requests, records and results. None of it needs torch."""
