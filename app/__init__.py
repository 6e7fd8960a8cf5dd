"""The dashboard server, the command line, and what the pages share."""
