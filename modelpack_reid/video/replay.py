"""Detection of an HTTP server that sends the same content on every connection."""

import zlib
from collections.abc import Iterator

import av

MAX_COMPARED_PACKETS = 10_000


class ReplayFilter:
    """Removes the packets that repeat those of the previous connection.

    A file that is served in real time without Content-Length is indistinguishable from a live stream until the client
    reconnects and receives it again.

    Attributes:
        is_replay: Whether the last complete connection repeated the one before it.
    """

    def __init__(self) -> None:
        self.is_replay = False
        self._previous_checksums: list[int] = []

    def filter_packets(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Yield one connection's packets, starting at the first that differs from the previous connection's."""
        previous_checksums = self._previous_checksums
        self._previous_checksums = []  # An interrupted connection is not compared with the next one.

        checksums: list[int] = []
        is_repeating = bool(previous_checksums)
        for index, packet in enumerate(packets):
            if index < MAX_COMPARED_PACKETS:
                checksum = zlib.crc32(packet)
                checksums.append(checksum)
                if index >= len(previous_checksums) or checksum != previous_checksums[index]:
                    is_repeating = False
            elif is_repeating:
                break

            if not is_repeating:
                yield packet

        self.is_replay = is_repeating and checksums == previous_checksums
        self._previous_checksums = checksums
