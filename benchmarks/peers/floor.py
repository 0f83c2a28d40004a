"""The connector with operations that do nothing. Usage: ROWS"""

import sys

from benchmarks.peers import workload

workload.load().update({"workload": "load", "rows": sys.argv[1]}, {})
