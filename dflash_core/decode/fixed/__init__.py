"""A decoding step that changes no shape and no Python number, so that a GPU can replay it as one graph."""
