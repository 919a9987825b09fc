"""samefit's built-in studies, found through the entry-point group `samefit.studies`."""
