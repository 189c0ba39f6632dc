"""Checking derivatives at ties and zeros, as docs/ties.md explains."""
