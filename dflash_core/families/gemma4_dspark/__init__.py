"""DSpark with Gemma 4's layers: full attention whose keys serve as its values, and four norms a layer."""
