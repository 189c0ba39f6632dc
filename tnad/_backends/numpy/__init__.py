"""numpy, with derivatives from autograd."""
