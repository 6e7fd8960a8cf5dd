"""Writes the tables of outside facts from the engines' packages: `python -m scripts.engine_tables FOLDER`."""
