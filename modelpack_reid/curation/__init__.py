"""Dataset auditing, cleaning and synthesis, for the commands `inspect`, `clean` and `synthesize`."""
