"""The official, MIT-licensed SDK as a front door: it hands us its source, in the place of its own core."""
