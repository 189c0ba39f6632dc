"""Transforms of whole functions, written once against the backends' `Autodiff` protocol."""
