"""A plan for people to read: as a table, a formula and a picture."""
