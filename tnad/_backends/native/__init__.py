"""tnad's own kernel for thin products, which numpy and torch share. It is compiled if it can be."""
