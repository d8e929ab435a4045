"""wire.py LINK MILLISECONDS MBITS: delays a lab host's frames and limits their rate, each way.

The kernel may have no netem.
"""

import bisect
import fcntl
import os
import select
import struct
import subprocess
import sys
import time

TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TAP_WITH_OFFLOAD_HEADER = 0x0002 | 0x1000 | 0x4000
# Checksums and TCP segmentation: frames of 64 KiB cost this process little.
OFFLOADS = 0x01 | 0x02 | 0x04


def tap(name):
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITH_OFFLOAD_HEADER))
    fcntl.ioctl(device, TUNSETOFFLOAD, OFFLOADS)
    return device


def main(link: str, milliseconds: str, mbits: str) -> None:
    near, far = tap(f"n{link}"), tap(f"f{link}")
    commands = f"""link add name b{link} up type bridge
        link set {link} master b{link}
        link set f{link} master b{link} txqueuelen 10000 up
        link set n{link} master lab0 txqueuelen 10000 up"""
    subprocess.run(["ip", "-batch", "-"], input=commands.encode(), check=True)
    print(flush=True)
    other, busy_until = {near: far, far: near}, {near: 0.0, far: 0.0}
    under_way: list[tuple[float, int, bytes]] = []
    while True:
        pause = max(0, under_way[0][0] - time.monotonic()) if under_way else None
        for end in select.select([near, far], [], [], pause)[0]:
            frame = os.read(end, 1 << 17)
            busy_until[end] = max(busy_until[end], time.monotonic()) + len(frame) * 8 / (float(mbits) * 1e6)
            bisect.insort(under_way, (busy_until[end] + float(milliseconds) / 1000, other[end], frame))
        while under_way and under_way[0][0] <= time.monotonic():
            os.write(*under_way.pop(0)[1:])


main(*sys.argv[1:])
