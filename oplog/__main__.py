"""`python -m oplog`."""

import os
import sys

if __name__ == "__main__":
    # Python puts the working folder on the path, where a project's files could stand in for our libraries.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(os.path.abspath(__file__))):
        del sys.path[0]

    from oplog.cli import main

    main()
