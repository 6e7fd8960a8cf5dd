"""What a checkpoint's values are, and how they differ from another's. Everything is streamed, and needs no torch."""
