"""Frame sources for counting: video files, image sequences and live streams.

`addresses.parse_input_addresses` classifies each input, and `factory.open_source` opens it as a `source.FrameSource`.
`coverage.Coverage` records which part of a source was read.
"""
