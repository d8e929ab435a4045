"""wire.py LINK MILLISECONDS: delays a lab host's frames, each way. The kernel may have no netem."""

import collections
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


def main(link, milliseconds):
    near, far = tap(f"n{link}"), tap(f"f{link}")
    commands = f"""link add name b{link} up type bridge
        link set {link} master b{link}
        link set f{link} master b{link} txqueuelen 10000 up
        link set n{link} master lab0 txqueuelen 10000 up"""
    subprocess.run(["ip", "-batch", "-"], input=commands.encode(), check=True)
    print(flush=True)
    other, under_way = {near: far, far: near}, collections.deque()
    while True:
        pause = max(0, under_way[0][0] - time.monotonic()) if under_way else None
        for end in select.select([near, far], [], [], pause)[0]:
            under_way.append((time.monotonic() + float(milliseconds) / 1000, other[end], os.read(end, 1 << 17)))
        while under_way and under_way[0][0] <= time.monotonic():
            os.write(*under_way.popleft()[1:])


main(*sys.argv[1:])
