"""Kinds of drafter. Each family that is modelled has a folder with its tensors, fields, guesses and rules."""
