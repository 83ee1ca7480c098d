"""State that is partitioned over the workers."""
