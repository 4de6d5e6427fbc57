"""From whatever the user points at to the files of one checkpoint."""
