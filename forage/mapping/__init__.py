"""From pictures to species maps, a block at a time."""
