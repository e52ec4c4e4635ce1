"""The steps of the detector for points: search, chain, names and findings."""
