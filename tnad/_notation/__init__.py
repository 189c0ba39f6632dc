"""Each notation's parser, from what the user wrote to a checked `Network`."""
