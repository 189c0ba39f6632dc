"""What is to be contracted: labels, sizes and trees. No array library is imported here."""
