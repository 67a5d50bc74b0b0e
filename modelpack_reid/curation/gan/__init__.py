"""A conditional GAN that generates new crops of known identities."""
