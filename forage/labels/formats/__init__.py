"""One reader a format. Each gives `Labels` with names as they were typed."""
