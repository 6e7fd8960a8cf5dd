"""DSpark: DFlash's block, with a Markov head that links its drafts and a head that rates them."""
