"""Appends to a file, each with an fsync. Usage: FILE COUNT"""

import os
import sys

with open(sys.argv[1], "ab", buffering=0) as file:
    for _ in range(int(sys.argv[2])):
        file.write(bytes(200))
        os.fsync(file.fileno())
