"""cut_power.py FOLDER: stops the lab's ext4 disk that is mounted there, without a write to its files or its journal."""

import fcntl
import os
import struct
import sys
from pathlib import Path

EXT4_IOC_SHUTDOWN = 0x8004587D
NO_LOG_FLUSH = 2

folder = os.open(sys.argv[1], os.O_RDONLY)
device = os.fstat(folder).st_dev
# On any other disk this would stop the machine that runs the tests.
image = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file").read_text().strip()
if not image.endswith(f"/disks/{Path(sys.argv[1]).name}.raw"):
    sys.exit(f"{sys.argv[1]} is not one of the lab's disks")
fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
