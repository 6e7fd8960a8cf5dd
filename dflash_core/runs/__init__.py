"""What every kind of job shares: requests, contenders, records and the reporter."""
