"""One run, in the connector's process: its inputs, the console, interrupts and the loader's client."""
