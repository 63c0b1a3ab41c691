"""Finding what is wrong with a reply. Nothing here calls a model."""
