"""The tensors of the transformer layers that drafters are built from."""

Shape = tuple[int, ...]
