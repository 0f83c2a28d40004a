"""A workload's connector, with operations that do nothing. Usage: WORKLOAD NAME=VALUE..."""

import sys

from benchmarks import workloads

workloads.imported(sys.argv[1]).update(dict(setting.split("=") for setting in sys.argv[2:]), {})
