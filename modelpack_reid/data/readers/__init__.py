"""Dataset readers, one module per layout. `layouts.read_samples` detects the layout and is the entry point."""
