"""Assignment of visits to unique people, by clustering their embeddings. Only `gallery_file` opens a file."""
