"""Questions put to a log. None of them changes it, and all work while a sync is running."""
