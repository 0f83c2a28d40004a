"""Takes a destination to a checkpoint: the loader, its process, and where it resumes."""
