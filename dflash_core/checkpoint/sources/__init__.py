"""Where a checkpoint's files can be: on this machine, on the Hub or in an upload."""
