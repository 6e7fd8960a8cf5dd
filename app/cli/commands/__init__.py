"""One module for each command, which has a function or a `Typer` of the same name."""
