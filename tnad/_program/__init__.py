"""Everything that one pass does, as instructions on registers, and two ways to run them."""
