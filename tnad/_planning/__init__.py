"""Labels and sizes only: no array library is imported here."""
