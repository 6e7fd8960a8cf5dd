"""The checkup: from a bare file to a verdict, a serving command and a report, by way of the other jobs."""
