"""Jobs that factorise a matrix or find its spectrum."""
