"""Running and storing trials: in this process, in workers, or on Ray."""
