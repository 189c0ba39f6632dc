"""The @tensor notation: text is parsed (`syntax`), its labels are matched (`labels`), and it is
lowered to contractions and arithmetic (`formula`), whose sizes are checked last (`sizes`)."""
