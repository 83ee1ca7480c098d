"""The NetworkX back end `hama`. NetworkX finds `backend` by entry point, and loads it on use."""
