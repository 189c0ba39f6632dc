"""Every truncation: sectors, an algorithm, one cut, and a rule for the derivative."""
