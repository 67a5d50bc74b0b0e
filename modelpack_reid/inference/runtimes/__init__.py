"""One runtime per library. Each module but `protocol` and `registry` imports its library."""
