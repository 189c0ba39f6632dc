"""The @tensor notation: text is parsed (`syntax`), its labels are matched (`labels`), and it is
lowered to contractions and arithmetic (`formula`, `numbers`). At a call its names are looked up
(`references`), and its sizes are checked (`sizes`)."""
