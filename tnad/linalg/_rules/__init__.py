"""The derivatives of factors, as power series in a change of their matrix."""
