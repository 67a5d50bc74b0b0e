"""The sinks that write pipeline results to files. Each implements `counting.results.Sink`."""
